// Cholesky's factorisation U'U and solving with U', both by halves, so mostly in matrix products.
#pragma once

#include "cpu/fit_product.h"

namespace fk::cpu {
namespace {

constexpr int64_t kLeafRows = 24;

inline int64_t halfway(int64_t begin, int64_t end) {
  return begin + ceil_div(end - begin, 2 * kTileRows) * kTileRows;
}

// Takes rows `first` to `row` of `matrix`, weighted by that column of `upper`, from `row` itself.
inline void eliminate(Matrix upper, Matrix matrix, int64_t first, int64_t row, int64_t begin,
                      int64_t end, double scale) {
  int64_t j = begin;
  const auto sweep = [&]<class V, int Count>() {
    constexpr int kStep = sizeof(V) / sizeof(double);
    for (; j + Count * kStep <= end; j += Count * kStep) {
      V sums[Count] = {};
      for (int64_t k = first; k < row; ++k) {
        for (int v = 0; v < Count; ++v) {
          sums[v] = mul_add(splat<V>(upper[k][row]), load<V>(matrix[k] + j + v * kStep), sums[v]);
        }
      }
      for (int v = 0; v < Count; ++v) {
        double* target = matrix[row] + j + v * kStep;
        store(target, (load<V>(target) - sums[v]) * scale);
      }
    }
  };
  sweep.template operator()<Doubles, 4>();
  sweep.template operator()<Doubles, 1>();
  sweep.template operator()<double, 1>();
}

// Factorises the upper triangle in place, and returns the first row whose pivot is not positive,
// or `end`. The rest of the matrix is neither read nor written.
inline int64_t cholesky(Matrix upper, int64_t size, int64_t begin, int64_t end,
                        const Threads& threads) {
  if (end - begin <= kLeafRows) {
    for (int64_t row = begin; row < end; ++row) {
      double pivot = upper[row][row];
      for (int64_t k = begin; k < row; ++k) pivot -= square(upper[k][row]);
      if (!(pivot > 0)) return row;
      upper[row][row] = std::sqrt(pivot);
      eliminate(upper, upper, begin, row, row + 1, size, 1 / upper[row][row]);
    }
    return end;
  }
  const int64_t middle = halfway(begin, end), done = cholesky(upper, size, begin, middle, threads);
  if (done < middle) return done;
  const Vectors above = upper.from(begin, middle).columns();
  multiply(above, above, upper.from(middle, middle),
           {end - middle, size - middle, middle - begin, Update::Subtract, true}, threads);
  return cholesky(upper, size, middle, end, threads);
}

inline int64_t cholesky(Matrix upper, int64_t size, const Threads& threads) {
  return cholesky(upper, size, 0, size, threads);
}

// Solves U'X = matrix in place for rows `begin` to `end`. `lower` says that both are triangular.
inline void substitute(Matrix upper, Matrix matrix, int64_t columns, bool lower, int64_t begin,
                       int64_t end, const Threads& threads) {
  if (end - begin <= kLeafRows) {
    for (int64_t row = begin; row < end; ++row) {
      // Running on into the zeros, to a whole vector, is faster than stopping.
      const int64_t last = lower ? std::min(columns, (row | (kDoubles - 1)) + 1) : columns;
      eliminate(upper, matrix, begin, row, 0, last, 1 / upper[row][row]);
    }
    return;
  }
  const int64_t middle = halfway(begin, end);
  substitute(upper, matrix, columns, lower, begin, middle, threads);
  Product product = {end - middle, columns, middle - begin, Update::Subtract};
  if (lower) product.b_band = begin;
  multiply(upper.from(begin, middle).columns(), matrix.from(begin, 0).columns(),
           matrix.from(middle, 0), product, threads);
  substitute(upper, matrix, columns, lower, middle, end, threads);
}

inline void solve(Matrix upper, int64_t size, Matrix matrix, int64_t columns,
                  const Threads& threads) {
  substitute(upper, matrix, columns, false, 0, size, threads);
}

// Writes the inverse of U', with its zeros.
inline void invert(Matrix upper, int64_t size, Matrix inverse, const Threads& threads) {
  share_rows(size, size, threads, [&](int64_t row) {
    std::fill_n(inverse[row], size, 0.0);
    inverse[row][row] = 1;
  });
  substitute(upper, inverse, size, true, 0, size, threads);
}

inline double log_determinant(Matrix upper, int64_t size) {
  return sum_of(size, [&](int64_t i) { return std::log(upper[i][i]); });
}

}  // namespace
}  // namespace fk::cpu
