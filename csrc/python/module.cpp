// fairkernels._native: what was built and which instruction set runs. No tensor passes here.
#include <pybind11/pybind11.h>

#include "cpu/dispatch.h"
#include "cpu/peak.h"

PYBIND11_MODULE(_native, m) {
  m.attr("compiler") = __VERSION__;
  m.def("instruction_sets", [] {
    pybind11::list names;
    for (int isa = 0; isa < fk::cpu::runnable_isas(); ++isa) names.append(fk::cpu::isa_name(isa));
    return names;
  });
  m.def("active_instruction_set", &fk::cpu::active_isa);
  m.def("set_instruction_set", &fk::cpu::set_active_isa);
  m.def(
      "spin_multiply_adds", [](int64_t steps) { return FK_DISPATCH(spin_multiply_adds)(steps); },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}
