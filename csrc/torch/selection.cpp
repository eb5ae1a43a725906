// The private CPU ops behind fairkernels/density/{weighting,walk}.py.
#include "cpu/selection.h"

#include <cstring>

#include "torch/checks.h"

namespace fk::glue {
namespace {

constexpr int64_t kEntryFields = sizeof(cpu::Entry) / sizeof(double);

template <class T>
const T* values_of(Tensor& tensor, const char* name, std::initializer_list<int64_t> shape) {
  check_dtype(tensor, name, {std::is_integral_v<T> ? DType::I64 : DType::F64});
  check_shape(tensor, name, shape);
  return static_cast<const T*>(contiguous_data(tensor));
}

Tensor density_keys(Tensor log_density, Tensor log_gap, double density_shift, double gap_shift) {
  check_shape(log_density, "log_density", {kAnySize});
  const int64_t rows = log_density.size(0);
  check_shape(log_gap, "log_gap", {rows});
  const auto shifted = [](const Tensor& column, const char* name, double shift) {
    return cpu::ShiftedColumn{column.const_data_ptr(), check_real(column, name), column.stride(0),
                              shift};
  };
  Tensor keys = allocate(log_density, {rows}, DType::F64);
  FK_DISPATCH(density_keys)(shifted(log_density, "log_density", density_shift),
                            shifted(log_gap, "log_gap", gap_shift), rows,
                            static_cast<double*>(keys.mutable_data_ptr()));
  return keys;
}

Tensor uniforms(Tensor rows, int64_t stream) {
  const int64_t* numbers = values_of<int64_t>(rows, "rows", {kAnySize});
  Tensor result = allocate(rows, {rows.size(0)}, DType::F64);
  double* draws = static_cast<double*>(result.mutable_data_ptr());
  for (int64_t i = 0, n = rows.size(0); i < n; ++i) draws[i] = cpu::uniform_of(stream, numbers[i]);
  return result;
}

// Entries, in and out, are rows of (rounds, key, row number).
Tensor walk(std::optional<Tensor> earlier, Tensor keys, std::optional<Tensor> rows,
            int64_t first_row, int64_t picks, double highest, double extent, double alpha,
            int64_t stream) {
  if (picks < 1) reject("picks", "at least 1", std::to_string(picks));
  std::vector<cpu::Entry> entries;
  if (earlier) {
    const double* fields = values_of<double>(*earlier, "earlier", {kAnySize, kEntryFields});
    for (int64_t i = 0, n = earlier->numel(); i < n; i += kEntryFields) {
      entries.push_back({fields[i], fields[i + 1], fields[i + 2]});
    }
  }
  const double* key_values = values_of<double>(keys, "keys", {kAnySize});
  cpu::walk({.count = keys.size(0),
             .keys = key_values,
             .rows = rows ? values_of<int64_t>(*rows, "rows", {keys.size(0)}) : nullptr,
             .first_row = first_row,
             .picks = picks,
             .highest = highest,
             .extent = extent,
             .alpha = alpha,
             .stream = uint64_t(stream)},
            entries);
  Tensor result = allocate(keys, {std::ssize(entries), kEntryFields}, DType::F64);
  if (!entries.empty()) {
    std::memcpy(result.mutable_data_ptr(), entries.data(), entries.size() * sizeof(cpu::Entry));
  }
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "_density_keys(Tensor log_density, Tensor log_gap, float density_shift, float gap_shift) -> "
      "Tensor");
  m.def("_uniforms(Tensor rows, int stream) -> Tensor");
  m.def(
      "_walk(Tensor? earlier, Tensor keys, Tensor? rows, int first_row, int picks, float highest, "
      "float extent, float alpha, int stream) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("_density_keys", TORCH_BOX(&density_keys));
  m.impl("_uniforms", TORCH_BOX(&uniforms));
  m.impl("_walk", TORCH_BOX(&walk));
}

}  // namespace fk::glue
