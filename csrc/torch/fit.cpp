// Schemas of the fitting ops, and their CPU kernels. fairkernels/ops/fit.py says what each does.
#include "cpu/fit.h"

#include <algorithm>
#include <memory>

#include "cpu/pages.h"
#include "torch/threads.h"

namespace fk::glue {
namespace {

constexpr int64_t kSummaryFields = sizeof(cpu::Summary) / sizeof(double);

template <class T = double>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

// The data of a contiguous CPU tensor of float64, or of int64 if T is an integer.
template <class T = double>
T* checked(const Tensor& tensor, const char* name, std::initializer_list<int64_t> shape) {
  check_dtype(tensor, name, {std::is_integral_v<T> ? DType::I64 : DType::F64});
  check_shape(tensor, name, shape);
  if (!tensor.is_cpu()) reject(name, "a CPU tensor", device_text(tensor));
  if (!tensor.is_contiguous()) reject(name, "a contiguous tensor", "a strided one");
  return data_of<T>(tensor);
}

void check_range(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return;
  reject(name, std::to_string(low) + " to " + std::to_string(high), std::to_string(value));
}

Tensor new_doubles(const Tensor& like, std::initializer_list<int64_t> sizes) {
  Tensor result = allocate(like, sizes, DType::F64);
  cpu::prefer_huge_pages(result.data_ptr(), result.numel() * sizeof(double));
  return result;
}

Tensor new_summaries(const Tensor& like, int64_t count) {
  Tensor summaries = new_doubles(like, {count, kSummaryFields});
  std::fill_n(data_of<cpu::Summary>(summaries), count, cpu::Summary{});
  return summaries;
}

// Where each cell's rows or scatter lie.
class Layout {
 public:
  Layout(const Tensor& counts, int64_t dims, int64_t max_kept_rows) {
    moments_.counts = checked<int64_t>(counts, "counts", {kAnySize});
    moments_.cells = counts.size(0), moments_.dims = dims, moments_.max_kept_rows = max_kept_rows;
    check_range("feature columns", dims, 1, INT32_MAX);
    check_range("max_kept_rows", max_kept_rows, 0, INT32_MAX);
    for (int64_t cell = 0; cell < moments_.cells; ++cell) {
      check_range("counts", moments_.counts[cell], 0, INT64_MAX / 4 / moments_.cells);
      moments_.keeps_scatter(cell) ? ++num_scatters : num_rows += moments_.counts[cell];
    }
  }

  cpu::CellMoments& of(const Tensor& squares, const Tensor& rows, const Tensor& scatters) {
    const int64_t d = moments_.dims;
    moments_.squares = checked(squares, "squares", {moments_.cells, d});
    double* next[] = {checked(rows, "rows", {num_rows, d}),
                      checked(scatters, "scatters", {num_scatters, d, d})};
    for (int64_t cell = 0; cell < moments_.cells; ++cell) {
      const bool large = moments_.keeps_scatter(cell);
      storage_.push_back(next[large]);
      next[large] += d * (large ? d : moments_.counts[cell]);
    }
    moments_.storage = storage_.data();
    return moments_;
  }

  int64_t num_rows = 0, num_scatters = 0;

 private:
  cpu::CellMoments moments_{};
  std::vector<double*> storage_;
};

// The rows' numbers, sorted by cell.
std::unique_ptr<int64_t[]> rows_by_cell(const int64_t* ids, int64_t rows,
                                        const cpu::CellMoments& moments) {
  std::vector<int64_t> next(moments.cells), ends(moments.cells);
  int64_t total = 0;
  for (int64_t cell = 0; cell < moments.cells; ++cell) {
    next[cell] = total, ends[cell] = total += moments.counts[cell];
  }
  if (total != rows) reject("counts", "a sum of " + std::to_string(rows), std::to_string(total));
  std::unique_ptr<int64_t[]> order(new int64_t[rows]);
  cpu::prefer_huge_pages(order.get(), rows * sizeof(int64_t));
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t cell = ids[row];
    if (cell < 0 || cell >= moments.cells || next[cell] == ends[cell]) {
      reject("cell_ids", "the cells that counts describes", std::to_string(cell));
    }
    order[next[cell]++] = row;
  }
  return order;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> cell_moments(Tensor features, Tensor cell_ids,
                                                        Tensor counts, int64_t max_kept_rows) {
  check_shape(features, "features", {kAnySize, kAnySize});
  const MatrixView view = matrix_view(features, check_real(features, "features"));
  const int64_t num_rows = features.size(0), d = features.size(1);
  const int64_t* ids = checked<int64_t>(cell_ids, "cell_ids", {num_rows});
  Layout layout(counts, d, max_kept_rows);
  Tensor means = new_doubles(counts, {counts.size(0), d});
  Tensor squares = new_doubles(counts, {counts.size(0), d});
  Tensor rows = new_doubles(counts, {layout.num_rows, d});
  Tensor scatters = new_doubles(counts, {layout.num_scatters, d, d});
  cpu::CellMoments& moments = layout.of(squares, rows, scatters);
  moments.means = data_of(means);
  const auto order = rows_by_cell(ids, num_rows, moments);
  FK_DISPATCH(cell_moments)(view, order.get(), moments, torch_threads());
  return {means, squares, rows, scatters};
}

Tensor pooled_variances(Tensor counts, Tensor means, Tensor squares) {
  cpu::CellMoments moments{};
  moments.means = checked(means, "means", {kAnySize, kAnySize});
  moments.cells = means.size(0), moments.dims = means.size(1);
  if (means.numel() == 0) reject("means", "at least one cell and column", "none");
  moments.squares = checked(squares, "squares", {moments.cells, moments.dims});
  moments.counts = checked<int64_t>(counts, "counts", {moments.cells});
  Tensor pooled = new_doubles(means, {moments.dims});
  cpu::pooled_variances(moments, data_of(pooled));
  return pooled;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> low_rank_forms(int64_t max_rank, Tensor counts,
                                                          Tensor squares, Tensor rows,
                                                          Tensor scatters, int64_t max_kept_rows,
                                                          Tensor pooled, double shrinkage,
                                                          double ridge, bool standardize,
                                                          bool unbiased) {
  const cpu::Regularisation settings = {checked(pooled, "pooled", {kAnySize}), shrinkage, ridge,
                                        standardize, unbiased};
  const int64_t d = pooled.size(0);
  check_range("max_rank", max_rank, 0, d);
  Layout layout(counts, d, max_kept_rows);
  const cpu::CellMoments& moments = layout.of(squares, rows, scatters);
  Tensor ranks = allocate(counts, {moments.cells}, DType::I32);
  Tensor diagonals = new_doubles(counts, {moments.cells, d});
  Tensor summaries = new_summaries(counts, moments.cells);
  std::vector<std::vector<double>> each(moments.cells);
  const cpu::LowRankForms forms = {max_rank, data_of<int32_t>(ranks), each.data(),
                                   data_of(diagonals), data_of<cpu::Summary>(summaries)};
  FK_DISPATCH(low_rank_forms)(moments, settings, forms, torch_threads());

  int64_t total = 0;
  for (int64_t cell = 0; cell < moments.cells; ++cell) total += std::max(forms.ranks[cell], 0);
  Tensor factors = new_doubles(counts, {total, d});
  double* next = data_of(factors);
  for (int64_t cell = 0; cell < moments.cells; ++cell) {
    next = std::copy_n(each[cell].data(), std::max(forms.ranks[cell], 0) * d, next);
  }
  return {ranks, factors, diagonals, summaries};
}

template <bool Factorised>
Tensor write_matrices(Tensor matrices, Tensor cells, Tensor counts, Tensor squares, Tensor rows,
                      Tensor scatters, int64_t max_kept_rows, Tensor pooled, double shrinkage,
                      double ridge, bool standardize, bool unbiased) {
  const cpu::Regularisation settings = {checked(pooled, "pooled", {kAnySize}), shrinkage, ridge,
                                        standardize, unbiased};
  const int64_t* chosen = checked<int64_t>(cells, "cells", {kAnySize});
  const int64_t d = pooled.size(0), count = cells.size(0);
  Layout layout(counts, d, max_kept_rows);
  const cpu::CellMoments& moments = layout.of(squares, rows, scatters);
  for (int64_t i = 0; i < count; ++i) check_range("cells", chosen[i], 0, moments.cells - 1);
  double* data = checked(matrices, "matrices", {count, d, d});
  cpu::prefer_huge_pages(data, matrices.numel() * sizeof(double));
  Tensor summaries = new_summaries(cells, count);
  const cpu::Squares result = {count, d, data, data_of<cpu::Summary>(summaries)};
  const auto kernel = Factorised ? FK_DISPATCH(triangular_forms) : FK_DISPATCH(covariances);
  kernel(moments, settings, chosen, result, torch_threads());
  return summaries;
}

std::tuple<Tensor, Tensor, Tensor> given_forms(Tensor lower) {
  check_shape(lower, "lower", {kAnySize, kAnySize, kAnySize});
  const int64_t count = lower.size(0), d = lower.size(1);
  check_range("feature columns", d, 1, INT32_MAX);
  double* data = checked(lower, "lower", {count, d, d});
  Tensor covariances = new_doubles(lower, {count, d, d}),
         factors = new_doubles(lower, {count, d, d});
  Tensor summaries = new_summaries(lower, count);
  const cpu::Squares result = {count, d, data_of(factors), data_of<cpu::Summary>(summaries)};
  FK_DISPATCH(given_forms)(data, data_of(covariances), result, torch_threads());
  return {covariances, factors, summaries};
}

Tensor diagonal_forms(Tensor variances) {
  const double* data = checked(variances, "variances", {kAnySize, kAnySize});
  const int64_t count = variances.size(0);
  Tensor summaries = new_summaries(variances, count);
  FK_DISPATCH(diagonal_forms)(data, count, variances.size(1), data_of<cpu::Summary>(summaries));
  return summaries;
}

}  // namespace

#define FK_REGULARISED_MOMENTS                                                       \
  "Tensor counts, Tensor squares, Tensor rows, Tensor scatters, int max_kept_rows, " \
  "Tensor pooled, float shrinkage, float ridge, bool standardize, bool unbiased"

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "_cell_moments(Tensor features, Tensor cell_ids, Tensor counts, int max_kept_rows) "
      "-> (Tensor, Tensor, Tensor, Tensor)");
  m.def("_pooled_variances(Tensor counts, Tensor means, Tensor squares) -> Tensor");
  m.def("_low_rank_forms(int max_rank, " FK_REGULARISED_MOMENTS
        ") -> (Tensor, Tensor, Tensor, Tensor)");
  m.def("_covariances(Tensor(a!) matrices, Tensor cells, " FK_REGULARISED_MOMENTS ") -> Tensor");
  m.def("_triangular_forms(Tensor(a!) matrices, Tensor cells, " FK_REGULARISED_MOMENTS
        ") -> Tensor");
  m.def("_given_forms(Tensor lower) -> (Tensor, Tensor, Tensor)");
  m.def("_diagonal_forms(Tensor variances) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("_cell_moments", TORCH_BOX(&cell_moments));
  m.impl("_pooled_variances", TORCH_BOX(&pooled_variances));
  m.impl("_low_rank_forms", TORCH_BOX(&low_rank_forms));
  m.impl("_covariances", TORCH_BOX(&write_matrices<false>));
  m.impl("_triangular_forms", TORCH_BOX(&write_matrices<true>));
  m.impl("_given_forms", TORCH_BOX(&given_forms));
  m.impl("_diagonal_forms", TORCH_BOX(&diagonal_forms));
}

}  // namespace fk::glue
