// The fast precision: 16-bit integer products, which x86 does twice as fast as float32.
//
// Columns are equalised by the factor's column norms. Each row of the factor, and each centred
// row, is then scaled to length kLength, so by Cauchy-Schwarz no 32-bit sum can overflow.
#pragma once

#include "common/density.h"
#include "cpu/density_product.h"
#include "cpu/density_strip.h"
#include "cpu/dispatch.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace fk::cpu {
namespace {

#ifdef __x86_64__
constexpr bool kHasInt16 = true;
#else
constexpr bool kHasInt16 = false;
#endif

constexpr float kLength = 32760;
// Below this many dimensions or factor rows, rounding the rows costs more than it saves.
constexpr int64_t kMinInt16Dims = 64, kMinInt16Rank = 24;

// One cell's factor in 16 bits: pairs of columns in 32-bit words.
struct Int16Factor {
  int32_t* words;  // null: the cell runs in float32
  float* column_scales;
  float* row_scales;
  int64_t row_words;  // 0: a triangle, whose rows end a panel past the diagonal

  FK_INLINE int64_t row_start(int64_t row) const {
    return row_words ? row * row_words : row * (row + 2 * kPanel + 6) / 4;
  }
};

template <bool Vnni>
struct Int16Product {
  using Word = int32_t;
  using Real = float;
  using V = Vec<int32_t>;
  static constexpr int kColumnsPerWord = 2;

  Int16Factor factor;

  FK_INLINE const int32_t* row(int64_t index) const {
    return factor.words + factor.row_start(index);
  }

  FK_INLINE static V add_pairs(V sum, V f, V x) {
#if defined(__AVX512BW__)
    if constexpr (Vnni) {
      asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(f), "v"(x));
      return sum;
    }
    return sum + V(_mm512_madd_epi16(__m512i(f), __m512i(x)));
#elif defined(__AVX2__) && !defined(FK_VECTOR_BYTES)
    return sum + V(_mm256_madd_epi16(__m256i(f), __m256i(x)));
#elif defined(__x86_64__) && !defined(FK_VECTOR_BYTES)
    return sum + V(_mm_madd_epi16(__m128i(f), __m128i(x)));
#else
    return sum + (f >> 16) * (x >> 16) + (f << 16 >> 16) * (x << 16 >> 16);
#endif
  }

  template <int Width>
  FK_INLINE static void accumulate(V (&sums)[Width], V f, const V (&x)[Width]) {
#ifdef __AVX2__
    if constexpr (sizeof(V) == 32 && Width == 2) {
      // In assembly, because the compiler runs out of registers when it schedules these itself.
      V spare;
      asm("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
          : "+x"(sums[0]), "+x"(sums[1]), "+x"(f), "=&x"(spare)
          : "x"(x[0]), "x"(x[1]));
      return;
    }
#endif
#pragma GCC unroll 4
    for (int v = 0; v < Width; ++v) sums[v] = add_pairs(sums[v], f, x[v]);
  }

  FK_INLINE Vec<float> finish(V sum, int64_t index) const {
    return __builtin_convertvector(sum, Vec<float>) * factor.row_scales[index];
  }
};

// The low 16 bits of the result hold `value` rounded to the nearest integer.
template <class V>
FK_INLINE auto rounded_bits(V value) {
  return bit_cast<typename Lanes<V>::Bits>(value + FloatFormat<float>::kRounder);
}

FK_INLINE float scale_to_length(float squared_length) {
  return squared_length > 0x1p-120f ? kLength / __builtin_sqrtf(squared_length) : 0;
}

inline void pack_factor(const float* factor, int64_t rows, int64_t dims, bool triangular,
                        const Int16Factor& packed, float* __restrict inverses) {
  using V = Vec<float>;
  float* __restrict norms = packed.column_scales;
  for (int64_t j = 0; j < dims; ++j) norms[j] = 0;
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = factor + i * dims;
    for (int64_t j = 0; j < (triangular ? i + 1 : dims); ++j) norms[j] += row[j] * row[j];
  }
  for (int64_t j = 0; j < dims; ++j) {
    norms[j] = __builtin_sqrtf(norms[j]);
    inverses[j] = norms[j] > 0 ? 1 / norms[j] : 0;
  }
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = factor + i * dims;
    const int64_t length = triangular ? i + 1 : dims;
    V squares{};
    int64_t j = 0;
    for (; j + kLanes<float> <= length; j += kLanes<float>) {
      const V equalised = load<V>(row + j) * load<V>(inverses + j);
      squares = mul_add(equalised, equalised, squares);
    }
    float squared_length = 0;
    for (; j < length; ++j) squared_length += (row[j] * inverses[j]) * (row[j] * inverses[j]);
    for (int lane = 0; lane < kLanes<float>; ++lane) squared_length += squares[lane];
    const float scale = scale_to_length(squared_length);
    packed.row_scales[i] = __builtin_sqrtf(squared_length) / kLength;

    using Aliasing [[gnu::may_alias]] = int16_t;
    auto* __restrict out = reinterpret_cast<Aliasing*>(packed.words + packed.row_start(i));
    for (j = 0; j < length; ++j) out[j] = int16_t(rounded_bits(row[j] * inverses[j] * scale));
    for (; j < 2 * (packed.row_start(i + 1) - packed.row_start(i)); ++j) out[j] = 0;
  }
}

// The 16-bit factors of all cells that may use them, for the length of one call.
class Int16Factors {
 public:
  Int16Factors(const DensityParams& p, const Threads& threads)
      : size_(total_words(p)),
        cells_(size_ ? p.cells() : 0),
        words_(size_),
        scales_(size_ ? p.cells() * (p.dims + p.factor_rows) : 0) {
    if (!size_) return;
    int32_t* words = words_.data();
    for (int64_t cell = 0; cell < p.cells(); ++cell) {
      const int64_t rows = packed_rows(p, cell);
      float* scales = &scales_[cell * (p.dims + p.factor_rows)];
      cells_[cell] = {rows ? words : nullptr, scales, scales + p.dims, row_words(p, cell)};
      words += cells_[cell].row_start(rows);
    }
    Tickets tickets;
    const int64_t workers = smaller(p.cells(), size_ / 25'000);
    threads.run(int(smaller<int64_t>(threads.count, workers)), [&](int) {
      const Scratch<float> inverses(p.dims);
      for (int64_t cell; (cell = tickets.take()) < p.cells();) {
        if (!cells_[cell].words) continue;
        pack_factor(static_cast<const float*>(p.factors) + cell * p.factor_rows * p.dims,
                    packed_rows(p, cell), p.dims, p.rank(cell) == kTriangular, cells_[cell],
                    inverses.data());
      }
    });
  }

  const Int16Factor* find(int64_t cell) const {
    return size_ && cells_[cell].words ? &cells_[cell] : nullptr;
  }

 private:
  static bool wanted(const DensityParams& p) {
    return kHasInt16 && p.fast && p.dtype == DType::F32 && p.dims >= kMinInt16Dims;
  }
  static int64_t packed_rows(const DensityParams& p, int64_t cell) {
    const int64_t rows = p.rank(cell) == kTriangular ? p.dims : p.rank(cell);
    return p.fast[cell] && rows >= kMinInt16Rank ? rows : 0;
  }
  static int64_t row_words(const DensityParams& p, int64_t cell) {
    return p.rank(cell) == kTriangular ? 0 : ceil_div(p.dims, 2);
  }
  static int64_t total_words(const DensityParams& p) {
    int64_t words = 0;
    for (int64_t cell = 0; wanted(p) && cell < p.cells(); ++cell) {
      words += Int16Factor{{}, {}, {}, row_words(p, cell)}.row_start(packed_rows(p, cell));
    }
    return words;
  }

  int64_t size_;
  Scratch<Int16Factor> cells_;
  Scratch<int32_t> words_;
  Scratch<float> scales_;
};

// Rounds a centred strip to pairs of 16-bit columns. `units` is what one integer step stands for.
template <int Width>
FK_INLINE void round_strip(const Vec<float>* centred, int64_t dims, const float* column_scales,
                           Vec<int32_t>* pairs, Vec<float>* units) {
  using V = Vec<float>;
  V squares[Width], scales[Width];
  sum_columns<V, Width>(dims, squares, [&](int64_t j, int v, V sum) {
    const V equalised = centred[j * Width + v] * column_scales[j];
    return mul_add(equalised, equalised, sum);
  });
  for (int v = 0; v < Width; ++v) {
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      units[v][lane] = __builtin_sqrtf(squares[v][lane]) / kLength;
    }
    scales[v] = units[v] > 0x1p-100f ? 1.0f / units[v] : V{};
  }
  const auto rounded = [&](int64_t j, int v) {
    const V equalised = centred[j * Width + v] * column_scales[j];
    return bit_cast<Vec<uint32_t>>(
        mul_add(equalised, scales[v], splat<V>(FloatFormat<float>::kRounder)));
  };
  for (int64_t j = 0; j + 1 < dims; j += 2) {
    for (int v = 0; v < Width; ++v) {
      pairs[j / 2 * Width + v] = Vec<int32_t>((rounded(j, v) & 0xffff) | rounded(j + 1, v) << 16);
    }
  }
  for (int v = 0; dims % 2 && v < Width; ++v) {
    pairs[dims / 2 * Width + v] = Vec<int32_t>(rounded(dims - 1, v) & 0xffff);
  }
}

}  // namespace
}  // namespace fk::cpu
