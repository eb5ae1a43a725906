// A float64 matrix product that skips what symmetry or a triangle makes void.
#pragma once

#include "cpu/fit_schedule.h"
#include "cpu/pages.h"
#include "cpu/simd.h"

namespace fk::cpu {
namespace {

using Doubles = Vec<double>;
constexpr int kDoubles = kLanes<double>;

// Vectors to multiply: entry k of vector i is at data[i * across + k * along].
struct Vectors {
  const double* data;
  int64_t across, along;

  double at(int64_t i, int64_t k) const { return data[i * across + k * along]; }
  Vectors from(int64_t i, int64_t k) const {
    return {data + i * across + k * along, across, along};
  }
};

struct Matrix {
  double* data;
  int64_t stride;

  double* operator[](int64_t row) const { return data + row * stride; }
  Matrix from(int64_t row, int64_t column) const { return {(*this)[row] + column, stride}; }
  Vectors rows() const { return {data, stride, 1}; }
  Vectors columns() const { return {data, 1, stride}; }
};

// Its rows are an odd number of cache lines apart, so that a column spreads over the cache.
class ScratchMatrix : Scratch<double>, public Matrix {
 public:
  ScratchMatrix(int64_t rows, int64_t columns)
      : Scratch(rows * padded(columns)), Matrix{Scratch::data(), padded(columns)} {
    prefer_huge_pages(Matrix::data, rows * stride * sizeof(double));
  }
  using Matrix::operator[];

 private:
  static int64_t padded(int64_t columns) {
    return columns < 8 ? columns : (columns + 7) / 8 * 8 | 8;
  }
};

// term(0) + ... + term(count - 1), in running sums that the compiler can put in vectors.
template <class Term>
FK_INLINE double sum_of(int64_t count, const Term& term) {
  double total = 0;
  int64_t i = 0;
  if (count >= 2 * kDoubles) {
    Doubles sums[2] = {};
    for (; i + 2 * kDoubles <= count; i += 2 * kDoubles) {
      double terms[2 * kDoubles];
      for (int lane = 0; lane < 2 * kDoubles; ++lane) terms[lane] = term(i + lane);
      sums[0] += load<Doubles>(terms), sums[1] += load<Doubles>(terms + kDoubles);
    }
    for (int lane = 0; lane < kDoubles; ++lane) total += sums[0][lane] + sums[1][lane];
  }
  for (; i < count; ++i) total += term(i);
  return total;
}

FK_INLINE double square(double value) { return value * value; }

constexpr int kTileRows = 6, kTileColumns = 2 * kDoubles;
// Not a power of two, which would put the packed panels on the same cache sets.
constexpr int64_t kDepth = 248;
constexpr int64_t kBlockColumns = 128;

// Lays `count` vectors out as panels of Width, each in the order that multiply_tile reads.
template <int Width>
void pack(Vectors from, int64_t count, int64_t depth, double* __restrict to) {
  const int64_t whole = count / Width * Width;
  if (from.across == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0; i < whole; i += Width) {
        memcpy(to + i * depth + k * Width, from.from(i, k).data, Width * sizeof(double));
      }
    }
  } else {
    for (int64_t i = 0; i < whole; i += Width) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int lane = 0; lane < Width; ++lane) {
          to[i * depth + k * Width + lane] = from.at(i + lane, k);
        }
      }
    }
  }
  if (whole == count) return;
  to += whole * depth;
  std::fill_n(to, depth * Width, 0.0);
  for (int64_t i = whole; i < count; ++i) {
    for (int64_t k = 0; k < depth; ++k) to[k * Width + i - whole] = from.at(i, k);
  }
}

constexpr int64_t kNoBand = INT32_MAX;

enum class Update { Set, Add, Subtract };

// result[i][j] gets the inner product of a's vector i and b's vector j.
struct Product {
  int64_t rows, columns, depth;  // the depth is at least 1
  Update update = Update::Set;
  bool upper = false;        // leave the result alone where j < i
  int64_t b_band = kNoBand;  // entry k of b's vector j is 0 where j > k + b_band
};

template <class V>
FK_INLINE V updated(const double* old, V sum, Update update) {
  if (update == Update::Set) return sum;
  return update == Update::Add ? load<V>(old) + sum : load<V>(old) - sum;
}

// Row i of a tile is written from column `diagonal + i`.
struct Tile : Matrix {
  int64_t rows, columns, diagonal;
};

inline void multiply_tile(const double* a, const double* b, int64_t depth, Update update,
                          const Tile& tile) {
  const int64_t rows = tile.rows, columns = tile.columns;
  for (int i = 0; i < rows; ++i) {
    __builtin_prefetch(tile[i], 1), __builtin_prefetch(tile[i] + columns - 1, 1);
  }
  Doubles sums[kTileRows][2] = {};
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, a += kTileRows, b += kTileColumns) {
    const Doubles left = load<Doubles>(b), right = load<Doubles>(b + kDoubles);
    for (int i = 0; i < kTileRows; ++i) {
      sums[i][0] = mul_add(splat<Doubles>(a[i]), left, sums[i][0]);
      sums[i][1] = mul_add(splat<Doubles>(a[i]), right, sums[i][1]);
    }
  }
  double values[kTileRows][kTileColumns];
  for (int i = 0; i < kTileRows; ++i) {
    store(values[i], sums[i][0]), store(values[i] + kDoubles, sums[i][1]);
  }
  for (int i = 0; i < rows; ++i) {
    int64_t j = std::max<int64_t>(tile.diagonal + i, 0);
    for (; j + kDoubles <= columns; j += kDoubles) {
      store(tile[i] + j, updated(tile[i] + j, load<Doubles>(values[i] + j), update));
    }
    for (; j < columns; ++j) tile[i][j] = updated(tile[i] + j, values[i][j], update);
  }
}

// Columns `begin` to `end` of the result.
inline void multiply_columns(Vectors a, Vectors b, Matrix result, Product p, int64_t begin,
                             int64_t end) {
  const int64_t rows = p.upper ? std::min(p.rows, end) : p.rows, most = std::min(p.depth, kDepth);
  const int64_t width = std::min(end - begin + kTileColumns, kBlockColumns);
  const ScratchMatrix packed(1, (width + rows + kTileRows) * most);
  double *packed_b = packed[0], *packed_a = packed_b + width * most;
  for (int64_t first = 0; first < p.depth; first += kDepth) {
    const int64_t depth = std::min(kDepth, p.depth - first);
    const int64_t last = std::min(end, first + depth + p.b_band);
    if (begin < last) pack<kTileRows>(a.from(0, first), rows, depth, packed_a);
    for (int64_t left = begin; left < last; left += kBlockColumns) {
      const int64_t right = std::min(left + kBlockColumns, last);
      pack<kTileColumns>(b.from(left, first), right - left, depth, packed_b);
      for (int64_t row = 0; row < rows; row += kTileRows) {
        for (int64_t column = left; column < right; column += kTileColumns) {
          if (p.upper && column + kTileColumns <= row) continue;
          const int64_t zeros = std::max<int64_t>(column - p.b_band - first, 0);
          const Tile tile = {result.from(row, column), std::min<int64_t>(kTileRows, rows - row),
                             std::min<int64_t>(kTileColumns, right - column),
                             p.upper ? row - column : -kTileRows};
          multiply_tile(packed_a + row * depth + zeros * kTileRows,
                        packed_b + (column - left) * depth + zeros * kTileColumns, depth - zeros,
                        p.update, tile);
        }
      }
    }
    if (p.update == Update::Set) p.update = Update::Add;
  }
}

inline void multiply(Vectors a, Vectors b, Matrix result, const Product& p,
                     const Threads& threads) {
  const auto work = [&](int64_t column) {
    return double(p.depth) * (p.upper ? column + 1 : p.rows);
  };
  share_runs(p.columns, work, threads,
             [&](int64_t begin, int64_t end) { multiply_columns(a, b, result, p, begin, end); });
}

// The upper triangle of the inner products of `count` vectors with each other.
inline void gram(Vectors vectors, int64_t count, int64_t depth, Matrix result,
                 const Threads& threads, Update update = Update::Set) {
  multiply(vectors, vectors, result, {count, count, depth, update, true}, threads);
}

enum class Triangle { Lower, Upper };

// Makes a matrix symmetric by overwriting one triangle.
inline void mirror_into(Triangle target, Matrix matrix, int64_t size, const Threads& threads) {
  constexpr int64_t kBand = 8;
  const bool lower = target == Triangle::Lower;
  const auto work = [&](int64_t row) { return 2 * kElementWork * (lower ? row : size - row); };
  share_runs(size, work, threads, [&](int64_t begin, int64_t end) {
    for (int64_t top = begin; top < end; top += kBand) {
      const int64_t bottom = std::min(top + kBand, end);
      for (int64_t j = lower ? 0 : top; j < (lower ? bottom : size); ++j) {
        const int64_t first = lower ? std::max(top, j + 1) : top;
        for (int64_t i = first; i < (lower ? bottom : std::min(bottom, j)); ++i) {
          matrix[i][j] = matrix[j][i];
        }
      }
    }
  });
}

}  // namespace
}  // namespace fk::cpu
