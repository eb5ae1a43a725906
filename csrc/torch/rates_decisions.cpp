// The private CPU op that counts a whole audit of small whole numbers in one call.
#include "cpu/rates_decisions.h"

#include <algorithm>
#include <vector>

#include "cpu/rates.h"
#include "torch/rates_ops.h"

namespace fk::glue {
namespace {

constexpr int64_t kFewCells = 1 << 12, kMostCells = 1 << 20, kOutcomes = 4;

// Each combination that occurs, in rising order, and the tables of fairness/tally.py's Tally.
// Nothing unless the shapes agree, labels and decisions are 0 or 1, and the ranges are narrow.
std::tuple<std::optional<Tensor>, std::optional<Tensor>> count_decisions(Tensor labels,
                                                                         Tensor decisions,
                                                                         Tensor features) {
  if (labels.dim() != 1 || decisions.dim() != 1 || features.dim() < 1 || features.dim() > 2)
    return {};
  const int64_t rows = labels.size(0);
  if (decisions.size(0) != rows || features.size(0) != rows || features.numel() == 0) return {};
  const int64_t width = features.numel() / rows,
                step = features.dim() == 2 ? features.stride(1) : 0;
  const DType dtype = check_id_dtype(features, "sensitive_features");
  const char* data = static_cast<const char*>(features.const_data_ptr());
  std::vector<cpu::ProtectedColumn> columns(width);
  for (int64_t c = 0; c < width; ++c) {
    columns[c].view = {data + c * step * cpu::element_bytes(dtype), dtype, features.stride(0)};
  }
  const cpu::DecisionParams p{rows, width, row_values(labels, "y_true", labels, check_id_dtype),
                              row_values(decisions, "y_pred", labels, check_id_dtype),
                              columns.data()};
  FK_DISPATCH(find_ranges)(p);
  int64_t cells = 1;
  for (const cpu::ProtectedColumn& column : columns) {
    cells *= int64_t{column.high} - column.low + 1;
    if (column.low == kNotAnId || cells > std::clamp(4 * rows, kFewCells, kMostCells)) return {};
  }
  std::vector<int64_t> outcomes(cells * kOutcomes);
  if (!FK_DISPATCH(count_decisions)(p, outcomes.data())) return {};

  std::vector<int32_t> found;
  for (int32_t cell = 0; cell < cells; ++cell) {
    const int64_t* own = &outcomes[cell * kOutcomes];
    if (own[0] | own[1] | own[2] | own[3]) found.push_back(cell);
  }
  const int64_t groups = std::ssize(found), slots = groups * kRateColumns;
  Tensor keys = allocate(labels, {groups, width}, DType::I64);
  Tensor tables = allocate(labels, {3, 2, groups, kRateColumns}, DType::F64);
  int64_t* values = static_cast<int64_t*>(keys.mutable_data_ptr());
  double *sums = static_cast<double*>(tables.mutable_data_ptr()), *counts = sums + slots;
  for (int64_t group = 0; group < groups; ++group) {
    int32_t digits = found[group];
    for (int64_t c = width - 1; c >= 0; --c) {
      const int32_t base = columns[c].high - columns[c].low + 1;
      values[group * width + c] = columns[c].low + digits % base;
      digits /= base;
    }
    const int64_t *own = &outcomes[found[group] * kOutcomes], at = group * kRateColumns;
    for (int label : {kNegatives, kPositives}) {
      sums[at + label] = double(own[2 * label + 1]);
      counts[at + label] = double(own[2 * label] + own[2 * label + 1]);
    }
    sums[at + kUnlabelled] = counts[at + kUnlabelled] = 0;
  }
  for (int power : {1, 2}) std::copy_n(sums, 2 * slots, sums + 2 * power * slots);
  return {keys, tables};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def("_count_decisions(Tensor labels, Tensor decisions, Tensor features) -> (Tensor?, Tensor?)");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("_count_decisions", TORCH_BOX(&count_decisions));
}

}  // namespace fk::glue
