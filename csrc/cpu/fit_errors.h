// Estimates, made at fit time, of a cell's largest log-density error as a share of d + q.
//
// They are for the least favourable row. Float32 is judged as on CUDA, where it is three products
// of float16, which has TF32's 11 bits. Fast precision is one there, and 16-bit integers on a CPU.
// Roundings count as independent, with room for about five standard deviations, except where a
// covariance's structure is measured to line them up. A row built from the kernel's own
// rounding errors can therefore exceed them.
#pragma once

#include <functional>

#include "cpu/fit.h"
#include "cpu/fit_shrinkage.h"
#include "cpu/int16_factors.h"

namespace fk::cpu {
namespace {

constexpr double kFloat64 = 0x1p-53, kFloat32 = 0x1p-24, kTripleTf32 = 0x1p-21, kTf32 = 0x1p-11;
constexpr double kInt16 = 0x1p-15;
constexpr int64_t kProbedRows = 16;
// Beyond this, squares of features or of their reciprocal spreads leave float32's range.
constexpr double kFloat32VarianceRange = 1e24;

constexpr Errors kUnusable = {INFINITY, INFINITY, INFINITY, INFINITY};

// NaN if any value is.
template <class Value>
double largest_of(int64_t count, const Value& value) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double next = value(i);
    if (next != next) return next;
    largest = larger(largest, next);
  }
  return largest;
}

// `sums` is how many roundings' worth of error a running sum gathers.
inline Errors errors_of(double cancellation, double sums, double integer, double extreme,
                        double dropped = 0) {
  const double float64 = cancellation * kFloat64 * (8 + sums) + dropped;
  if (!(float64 < INFINITY)) return kUnusable;
  if (!(extreme <= kFloat32VarianceRange)) return {float64, INFINITY, INFINITY, INFINITY};
  const double float32 = cancellation * (kTripleTf32 + kFloat32 * sums) + dropped;
  // The integer estimate measures how far equal entries line up, which TF32 suffers from too.
  return {float64, float32, float32 + integer, float32 + larger(2 * kTf32 * cancellation, integer)};
}

// For q = A - B, where A reaches `condition` times q, and a relative `dropped` is left out.
inline Errors low_rank_errors(double condition, double dropped, const double* floor, int64_t d) {
  const double sums = std::sqrt(d);
  const double extreme = largest_of(d, [&](int64_t j) { return larger(floor[j], 1 / floor[j]); });
  return errors_of(condition, sums, 3 * kInt16 * condition * sums, extreme, dropped);
}

struct Shifts {
  double largest, mean_square;  // of evenly spaced rows
  double of_suspect;
};

// For some rows of F, the most that rounding them to integers adds to that entry of F x, at q = 1.
// `in_norms` holds the rows' squared lengths once the columns are equalised.
inline Shifts int16_shifts(Matrix factor, Matrix covariance, const double* precisions,
                           const double* units, int64_t d, const Threads& threads) {
  const int64_t step = d / kProbedRows, count = d / step;
  const ScratchMatrix roundings(count + 1, d), images(count + 1, d), columns(4, d);
  double *norms = columns[0], *inverses = columns[1], *spreads = columns[2], *leanings = columns[3];
  for (int64_t j = 0; j < d; ++j) {
    norms[j] = std::sqrt(precisions[j]), inverses[j] = 1 / norms[j];
    spreads[j] = std::sqrt(covariance[j][j]);
  }
  const auto rounding_of = [&](int64_t i) {
    const double unit = units[i];
    return [=, row = factor[i], per_unit = 1 / unit](int64_t j) {
      constexpr double kRounder = FloatFormat<double>::kRounder;
      return (row[j] * inverses[j] * per_unit + kRounder - kRounder) * unit * norms[j] - row[j];
    };
  };
  // The row of a feature that is weakly correlated with many others can round to zeros, unlike any
  // row near it. The suspect is the row whose roundings follow its correlations' signs the most.
  share_rows(d, std::identity(), threads, [&](int64_t i) {
    leanings[i] = std::abs(sum_of(i, [&, rounding = rounding_of(i)](int64_t j) {
      return rounding(j) * std::copysign(spreads[j], covariance[i][j]);
    }));
  });
  const int64_t suspect = std::max_element(leanings, leanings + d) - leanings;
  for (int64_t i = 0; i <= count; ++i) {
    const auto rounding = rounding_of(i < count ? (i + 1) * step - 1 : suspect);
    for (int64_t j = 0; j < d; ++j) roundings[i][j] = rounding(j);
  }
  multiply(roundings.rows(), covariance.columns(), images, {count + 1, d, d}, threads);
  double squares[2 * kProbedRows];
  for (int64_t i = 0; i <= count; ++i) {
    squares[i] = sum_of(d, [&](int64_t j) { return images[i][j] * roundings[i][j]; });
  }
  const auto each = [&](int64_t i) { return squares[i]; };
  return {std::sqrt(largest_of(count, each)), sum_of(count, each) / count,
          std::sqrt(squares[count])};
}

// For q = |F x|^2. The terms of one entry of F x can be far larger than their sum.
inline Errors triangular_errors(Matrix factor, Matrix covariance, int64_t d,
                                const Threads& threads) {
  const ScratchMatrix columns(6, d);
  double *variances = columns[0], *precisions = columns[1], *reciprocals = columns[2];
  double *in_spreads = columns[3], *in_norms = columns[4], *units = columns[5];
  const auto below = [&](int64_t column) { return kElementWork * (d - column); };
  share_runs(d, below, threads, [&](int64_t begin, int64_t end) {
    std::fill(precisions + begin, precisions + end, 0);
    for (int64_t i = begin; i < d; ++i) {
      const int64_t last = std::min(i + 1, end);
      for (int64_t j = begin; j < last; ++j) precisions[j] += square(factor[i][j]);
    }
    for (int64_t j = begin; j < end; ++j) {
      variances[j] = covariance[j][j], reciprocals[j] = 1 / precisions[j];
    }
  });
  share_rows(d, std::identity(), threads, [&](int64_t i) {
    in_spreads[i] = sum_of(i + 1, [&](int64_t j) { return square(factor[i][j]) * variances[j]; });
    const auto equalised = [&](int64_t j) { return square(factor[i][j]) * reciprocals[j]; };
    in_norms[i] = sum_of(i + 1, equalised);
    units[i] = d < kMinInt16Dims ? 0 : factor_unit(in_norms[i], largest_of(i + 1, equalised));
  });
  const auto largest_row = [&](const double* sums) {
    return largest_of(d, [&](int64_t i) { return sums[i]; });
  };
  const auto inflation = [&](int64_t j) { return precisions[j] * variances[j]; };
  const double most_inflated = largest_of(d, inflation);
  const double cancellation = std::sqrt(larger(largest_row(in_spreads), most_inflated));
  const double extreme =
      largest_of(d, [&](int64_t j) { return larger(variances[j], precisions[j]); });
  if (d < kMinInt16Dims) return errors_of(cancellation, std::sqrt(d), 0, extreme);

  // Integers round by a share of a whole vector's norm. With columns scaled by their norms in F, a
  // row's squared norm is at most q times an eigenvalue that `stretch` bounds.
  const double in_column_norms = largest_row(in_norms), unit = largest_row(units);
  const double stretch = std::sqrt(weighted_squares(covariance, d, precisions));
  // Gershgorin's circles do the same for each step of four columns.
  const double step_stretch = largest_of(d, [&](int64_t j) {
    double sum = 0;
    for (int64_t k = j / 4 * 4; k < smaller(j / 4 * 4 + 4, d); ++k) {
      sum += std::abs(covariance[larger(j, k)][smaller(j, k)]) * std::sqrt(precisions[k]);
    }
    return sum * std::sqrt(precisions[j]);
  });
  const double row_step = larger(stretch / square(kRowLength), step_stretch / square(kStepLength));
  const Shifts shifts = int16_shifts(factor, covariance, precisions, units, d, threads);
  const double integer = std::sqrt((stretch * square(unit) + row_step * in_column_norms) / 2) +
                         larger(shifts.of_suspect, shifts.largest) + shifts.mean_square * d / 2;
  // Equal entries all round one way, in float32 sums as in integers. This measures how far.
  const double if_independent = unit * std::sqrt(sum_of(d, inflation) / 12);
  const double sums = std::sqrt(d) * larger(1.0, shifts.largest / (6 * if_independent));
  return errors_of(cancellation, sums, integer, extreme);
}

}  // namespace
}  // namespace fk::cpu
