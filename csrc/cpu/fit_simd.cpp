// The fitting kernels' entry points: they share the cells among the threads.
#include <numeric>

#include "cpu/fit.h"
#include "cpu/fit_forms.h"
#include "cpu/fit_moments.h"

namespace fk::cpu {
namespace {

// What any cell costs in allocations, roots and logarithms, beside its products.
constexpr double kCellWork = 2000;

}  // namespace

void FK_ISA::cell_moments(const MatrixView& features, const int64_t* order,
                          const CellMoments& moments, const Threads& threads) {
  const int64_t d = moments.dims, *counts = moments.counts;
  std::vector<int64_t> starts(moments.cells);
  std::exclusive_scan(counts, counts + moments.cells, starts.begin(), int64_t{0});
  const auto work = [&](int64_t cell) {
    return kCellWork + counts[cell] * d * (4 * kElementWork + moments.keeps_scatter(cell) * d / 2);
  };
  share_cells(moments.cells, work, threads, [&](int64_t cell, const Threads& own) {
    summarise({features, order + starts[cell], counts[cell], d}, moments, cell, own);
  });
}

void FK_ISA::low_rank_forms(const CellMoments& moments, const Regularisation& settings,
                            const LowRankForms& forms, const Threads& threads) {
  const auto work = [&](int64_t cell) {
    const double rank = std::min(moments.counts[cell], forms.max_rank);
    return rank * moments.dims * (rank + 4 * kElementWork);
  };
  share_cells(moments.cells, work, threads, [&](int64_t cell, const Threads& own) {
    forms.ranks[cell] = low_rank_form(moments, settings, forms, cell, own);
  });
}

void FK_ISA::covariances(const CellMoments& moments, const Regularisation& settings,
                         const int64_t* cells, int64_t count, double* matrices, Summary* summaries,
                         const Threads& threads) {
  const int64_t d = moments.dims;
  const auto work = [&](int64_t i) {
    const int64_t rows = moments.keeps_scatter(cells[i]) ? 0 : moments.counts[cells[i]];
    return kCellWork + d * d * (2 * kElementWork + rows / 2);
  };
  share_cells(count, work, threads, [&](int64_t i, const Threads& own) {
    write_covariance(moments, settings, cells[i], {matrices + i * d * d, d}, summaries[i], own);
  });
}

void FK_ISA::triangular_forms(double* matrices, const double* covariances, int64_t count, int64_t d,
                              Summary* summaries, const Threads& threads) {
  const auto work = [&](int64_t) { return kCellWork + d * d * (8 * kElementWork + d / 3); };
  share_cells(count, work, threads, [&](int64_t i, const Threads& own) {
    const double* given = covariances ? covariances + i * d * d : nullptr;
    triangular_form({matrices + i * d * d, d}, given, d, summaries[i], own);
  });
}

void FK_ISA::diagonal_forms(const double* variances, int64_t count, int64_t d, Summary* summaries) {
  for (int64_t i = 0; i < count; ++i) diagonal_form(variances + i * d, d, summaries[i]);
}

}  // namespace fk::cpu
