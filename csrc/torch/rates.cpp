// Schemas of the rates ops, and their CPU kernels.
#include "torch/rates_cpu.h"

namespace fk::glue {
namespace {

void forward_on_cpu(const RatesParams& p, const Tensor&) { tally(p, {}); }
void backward_on_cpu(const RatesParams& p, const Tensor&) { differentiate(p, {}, nullptr, 1); }

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "soft_rates(Tensor logits, Tensor? labels, Tensor groups, int num_groups, "
      "Tensor? weights=None, float temperature=1.0, bool hard=False) -> (Tensor, Tensor, Tensor)");
  m.def(
      "soft_rates_backward(Tensor grad_sums, Tensor logits, Tensor? labels, Tensor groups, "
      "Tensor? weights=None, float temperature=1.0) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("soft_rates", TORCH_BOX(&soft_rates<forward_on_cpu>));
  m.impl("soft_rates_backward", TORCH_BOX(&soft_rates_backward<backward_on_cpu>));
}

}  // namespace fk::glue
