// A strip is a few rows transposed so that they lie along the lanes: strip[column][Width] vectors.
// A row never meets another lane, which is why its result does not depend on its neighbours.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace fk::cpu {
namespace {

// Interleaves the low (or high) halves of each 128-bit block of a and b.
template <bool High, class V, size_t... Lane>
FK_INLINE V zip(V a, V b, std::index_sequence<Lane...>) {
  constexpr int n = sizeof...(Lane), block = 16 / sizeof(ScalarOf<V>);
#define FK_SOURCE(i) int(i / block * block + i % block / 2 + High * block / 2 + i % 2 * n)
#ifdef __clang__
  return __builtin_shufflevector(a, b, FK_SOURCE(Lane)...);
#else
  return __builtin_shuffle(a, b, typename Lanes<V>::Bits{FK_SOURCE(Lane)...});
#endif
#undef FK_SOURCE
}

// 128 bits from each of rows[0], rows[block], rows[2 * block], ...
template <class T>
FK_INLINE Vec<T> load_blocks(const T* const* rows, int64_t column) {
  constexpr int block = 16 / sizeof(T);
  [[maybe_unused]] const auto at = [&](int i) {
    return load<Vec<float, 16>>(rows[i * block] + column);
  };
#if defined(__AVX512F__)
  const __m512 low = _mm512_insertf32x4(_mm512_zextps128_ps512(at(0)), at(1), 1);
  return Vec<T>(_mm512_insertf32x4(_mm512_insertf32x4(low, at(2), 2), at(3), 3));
#elif defined(__AVX2__) && !defined(FK_VECTOR_BYTES)
  return Vec<T>(_mm256_set_m128(at(1), at(0)));
#else
  Vec<T> joined;
  for (int i = 0; i < kVectorBytes / 16; ++i)
    store(reinterpret_cast<T*>(&joined) + i * block, at(i));
  return joined;
#endif
}

// Transposes one vector's worth of rows into out[column * Width].
template <class T, int Width>
FK_INLINE void transpose(const T* const* rows, int64_t columns, Vec<T>* out) {
  constexpr int block = 16 / sizeof(T);
  constexpr auto lanes = std::make_index_sequence<kLanes<T>>();
  if (columns < block) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int lane = 0; lane < kLanes<T>; ++lane) out[column * Width][lane] = rows[lane][column];
    }
    return;
  }
  for (int64_t next = 0; next < columns; next += block) {
    const int64_t column = smaller(next, columns - block);  // the last block may overlap
    Vec<T>* to = out + column * Width;
    const Vec<T> a = load_blocks(rows, column), b = load_blocks(rows + 1, column);
    if constexpr (block == 2) {
      to[0] = zip<false>(a, b, lanes);
      to[Width] = zip<true>(a, b, lanes);
    } else {
      const Vec<T> c = load_blocks(rows + 2, column), d = load_blocks(rows + 3, column);
      const Vec<T> ac0 = zip<false>(a, c, lanes), ac1 = zip<true>(a, c, lanes);
      const Vec<T> bd0 = zip<false>(b, d, lanes), bd1 = zip<true>(b, d, lanes);
      to[0] = zip<false>(ac0, bd0, lanes);
      to[Width] = zip<true>(ac0, bd0, lanes);
      to[2 * Width] = zip<false>(ac1, bd1, lanes);
      to[3 * Width] = zip<true>(ac1, bd1, lanes);
    }
  }
}

// Fills a strip from `count` rows of any type and strides. Spare lanes repeat the last row.
template <class T, int Width>
void load_strip(const MatrixView& matrix, int64_t first, int64_t count, int64_t columns,
                Vec<T>* strip) {
  constexpr int lanes = kLanes<T>;
  constexpr DType native = sizeof(T) == 4 ? DType::F32 : DType::F64;
  if (matrix.row_stride == 1 && matrix.column_stride != 1 && count == Width * lanes) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t start = first + column * matrix.column_stride;
      T* to = reinterpret_cast<T*>(strip + column * Width);
      if (matrix.dtype == native) {
        memcpy(to, static_cast<const T*>(matrix.data) + start, sizeof(Vec<T>) * Width);
      } else {
        convert_reals(matrix.data, matrix.dtype, start, 1, count, to);
      }
    }
    return;
  }
  for (int vector = 0; vector < Width; ++vector) {
    const T* rows[lanes];
    const auto start = [&](int lane) {
      return (first + smaller<int64_t>(vector * lanes + lane, count - 1)) * matrix.row_stride;
    };
    if (matrix.dtype == native && matrix.column_stride == 1) {
      for (int lane = 0; lane < lanes; ++lane) {
        rows[lane] = static_cast<const T*>(matrix.data) + start(lane);
      }
      transpose<T, Width>(rows, columns, strip + vector);
      continue;
    }
    constexpr int64_t kStaged = 128;
    alignas(64) T staged[lanes][kStaged];
    for (int64_t column = 0; column < columns; column += kStaged) {
      const int64_t run = smaller(kStaged, columns - column);
      for (int lane = 0; lane < lanes; ++lane) {
        convert_reals(matrix.data, matrix.dtype, start(lane) + column * matrix.column_stride,
                      matrix.column_stride, run, staged[lane]);
        rows[lane] = staged[lane];
      }
      transpose<T, Width>(rows, run, strip + column * Width + vector);
    }
  }
}

// Sum over columns of term(column, vector), in four chains so that latency does not bind.
// `term` takes the running sum and returns it with its share added.
template <class V, int Width, class Term>
FK_INLINE void sum_columns(int64_t columns, V* total, const Term& term) {
  V sums[4][Width] = {};
  int64_t column = 0;
  for (; column + 4 <= columns; column += 4) {
#pragma GCC unroll 4
    for (int chain = 0; chain < 4; ++chain) {
#pragma GCC unroll 4
      for (int v = 0; v < Width; ++v) sums[chain][v] = term(column + chain, v, sums[chain][v]);
    }
  }
  for (; column < columns; ++column) {
#pragma GCC unroll 4
    for (int v = 0; v < Width; ++v) sums[0][v] = term(column, v, sums[0][v]);
  }
#pragma GCC unroll 4
  for (int v = 0; v < Width; ++v) total[v] = (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]);
}

}  // namespace
}  // namespace fk::cpu
