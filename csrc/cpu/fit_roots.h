// Finds, where one exists, a short matrix B with B'B equal to a cell's scatter.
//
// A cell's centred rows are such a matrix. Features from a linear layer have a much shorter one,
// which the first steps of a Cholesky factorisation give without ever forming the whole scatter.
#pragma once

#include "cpu/fit.h"
#include "cpu/fit_cholesky.h"

namespace fk::cpu {
namespace {

// A column is spanned by those before it when this share of its variance is left.
constexpr double kSpanned = 1e-9;
// Steps taken past the rank, since the first columns alone can be a poor basis.
constexpr int kExtraSteps = 6;
// Lets Cholesky pass the rank. It can only make B'B smaller, so the residuals account for it.
constexpr double kRelativeJitter = 2e-13;
constexpr int64_t kNarrowestProbe = 24;

// Factorises the leading block of a scatter. Returns the steps that a root needs, or 0 if more.
inline int64_t factor_past_rank(Matrix leading, int64_t width, const Threads& threads) {
  const Scratch<double> variances(width);
  for (int64_t i = 0; i < width; ++i) {
    variances[i] = leading[i][i];
    leading[i][i] = variances[i] == 0 ? 1 : variances[i] * (1 + kRelativeJitter);
  }
  const int64_t done = cholesky(leading, width, threads);
  for (int64_t i = 0, spanned = 0; i < done; ++i) {
    spanned += square(leading[i][i]) < kSpanned * variances[i];
    if (spanned == kExtraSteps) return i + 1;
  }
  return 0;
}

class RootFinder {
 public:
  RootFinder(const CellMoments& moments, int64_t cell, const Threads& threads)
      : d_(moments.dims),
        count_(moments.counts[cell]),
        has_scatter_(moments.keeps_scatter(cell)),
        stored_{moments.storage[cell], d_},
        squares_(moments.squares + cell * d_),
        threads_(threads) {}

  // Leaves `root` empty if there is none. `residuals` is the diagonal of scatter - B'B.
  void find(int64_t max_rank, std::vector<double>& root, double* residuals) const {
    const int64_t limit = std::min(max_rank, 3 * count_ / 4);
    for (int64_t width : {limit / 4, limit / 2, limit}) {
      if (width < std::min(kNarrowestProbe, max_rank)) continue;
      const ScratchMatrix leading(width, width);
      const int64_t steps = probe(leading, width);
      if (steps == 0) continue;
      root.resize(steps * d_);
      write_scatter({root.data(), d_}, {steps, d_, count_});
      solve(leading, steps, {root.data(), d_}, d_, threads_);
      // Leading columns can repeat each other although later ones do not.
      if (spans_every_column(root, residuals)) return;
      break;
    }
    const bool rows_serve = !has_scatter_ && count_ <= max_rank;
    root = std::vector<double>(stored_.data, stored_.data + (rows_serve ? count_ * d_ : 0));
    std::fill_n(residuals, d_, 0.0);
  }

 private:
  // The leading block of the scatter, or if rows were kept, of that of the first `block.depth`.
  void write_scatter(Matrix to, const Product& block) const {
    if (!has_scatter_) return multiply(stored_.columns(), stored_.columns(), to, block, threads_);
    for (int64_t i = 0; i < block.rows; ++i) std::copy_n(stored_[i], block.columns, to[i]);
  }

  int64_t probe(Matrix leading, int64_t width) const {
    const auto steps_for = [&](int64_t rows) {
      write_scatter(leading, {width, width, rows, Update::Set, true});
      return factor_past_rank(leading, width, threads_);
    };
    // If a few of the rows already have full rank, the others need not be read.
    const bool screened = !has_scatter_ && count_ > 2 * width;
    return screened && steps_for(width + width / 8) == 0 ? 0 : steps_for(count_);
  }

  bool spans_every_column(const std::vector<double>& root, double* __restrict residuals) const {
    std::copy_n(squares_, d_, residuals);
    for (size_t first = 0; first < root.size(); first += d_) {
      for (int64_t j = 0; j < d_; ++j) residuals[j] -= square(root[first + j]);
    }
    bool spans = true;
    for (int64_t j = 0; j < d_; ++j) spans &= residuals[j] <= 1e3 * kSpanned * squares_[j];
    return spans;
  }

  int64_t d_, count_;
  bool has_scatter_;
  Matrix stored_;
  const double* squares_;
  const Threads& threads_;
};

}  // namespace
}  // namespace fk::cpu
