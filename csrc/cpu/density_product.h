// The inner kernel: |F x|^2 for strips of centred rows x, without ever storing F x.
//
// A panel of F's rows is broadcast, element by element, into kPanel x Width accumulators. F is read
// where it lies, so a single row costs no packing.
#pragma once

#include "cpu/simd.h"

namespace fk::cpu {
namespace {

constexpr int kPanel = 6;
// Panels to each visit of a strip, few enough for both to stay in the second-level cache.
constexpr int kBlockPanels = 4;
#if defined(__aarch64__)
constexpr int kWidth = 4;  // 32 registers
#else
constexpr int kWidth = kVectorBytes == 64 ? 4 : 2;
#endif

// An arithmetic for the kernel: one column to a word.
template <class T>
struct FloatProduct {
  using Word = T;
  using Real = T;
  static constexpr int kColumnsPerWord = 1;

  const T* factor;
  int64_t stride;

  FK_INLINE const T* row(int64_t index) const { return factor + index * stride; }
  template <int Width>
  FK_INLINE static void accumulate(Vec<T> (&sums)[Width], Vec<T> f, const Vec<T> (&x)[Width]) {
#pragma GCC unroll 4
    for (int v = 0; v < Width; ++v) sums[v] = mul_add(f, x[v], sums[v]);
  }
  FK_INLINE Vec<T> finish(Vec<T> sum, int64_t) const { return sum; }
};

// Asks for the next tile's rows a few cache lines at a time, while this one is being multiplied.
struct Prefetcher {
  uintptr_t next = 0, end = 0;
  int lines_per_step = 0;

  FK_INLINE void step() {
    for (int line = 0; line < lines_per_step && next < end; ++line, next += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    }
  }
};

// `read(word, columns)` fetches one word of the strip, once for each word that the panel needs.
// With Pull, the panel's share of F'F x is also added to `pull`, while F is still in cache.
template <int Rows, int Width, bool Pull = false, class Product, class Read>
FK_INLINE void add_panel(const Product& product, int64_t first, bool triangular, int64_t words,
                         const Read& read, Vec<typename Product::Real>* total,
                         Vec<typename Product::Real>* pull = nullptr) {
  using Word = typename Product::Word;
  using V = Vec<Word>;
  const Word* rows[Rows];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) rows[r] = product.row(first + r);
  V sums[Rows][Width] = {};
  const auto step = [&](int64_t word, int from_row) __attribute__((always_inline)) {
    V columns[Width];
    read(word, columns);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      if (r >= from_row) Product::accumulate(sums[r], splat<V>(rows[r][word]), columns);
    }
  };

  // Packed words hold zeros above the diagonal. A caller's factor may hold anything there.
  constexpr bool packed = Product::kColumnsPerWord > 1;
  if (triangular) words = packed ? ceil_div(first + Rows, Product::kColumnsPerWord) : first + 1;
  if (words < 1) __builtin_unreachable();
  if constexpr (packed) {  // unrolled, it would spill
    for (int64_t word = 0; word < words; ++word) step(word, 0);
  } else {
#pragma GCC unroll 2
    for (int64_t word = 0; word < words; ++word) step(word, 0);
  }
  if (triangular && !packed) {
#pragma GCC unroll 6
    for (int r = 1; r < Rows; ++r) step(first + r, r);
  }

#pragma GCC unroll 4
  for (int v = 0; v < Width; ++v) {
    auto squares = product.finish(sums[0][v], first);
    squares *= squares;
#pragma GCC unroll 6
    for (int r = 1; r < Rows; ++r) {
      const auto whitened = product.finish(sums[r][v], first + r);
      squares = mul_add(whitened, whitened, squares);
    }
    total[v] += squares;
  }

  if constexpr (Pull) {
    const auto spread = [&](int64_t word, int from_row) __attribute__((always_inline)) {
      V columns[Width];
#pragma GCC unroll 4
      for (int v = 0; v < Width; ++v) columns[v] = pull[word * Width + v];
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        if (r >= from_row) Product::accumulate(columns, splat<V>(rows[r][word]), sums[r]);
      }
#pragma GCC unroll 4
      for (int v = 0; v < Width; ++v) pull[word * Width + v] = columns[v];
    };
    for (int64_t word = 0; word < words; ++word) spread(word, 0);
#pragma GCC unroll 6
    for (int r = 1; r < Rows; ++r) {
      if (triangular) spread(first + r, r);
    }
  }
}

struct ProductShape {
  int64_t factor_rows;
  bool triangular;
  int64_t words;  // in a row of x; at least 1
  int64_t strips;
};

template <int Rows, int Width, bool Pull, class Product>
[[gnu::noinline]] void add_panels(Product product, int64_t first, int64_t last, ProductShape shape,
                                  const Vec<typename Product::Word>* x,
                                  Vec<typename Product::Real>* totals, Prefetcher& ahead,
                                  Vec<typename Product::Real>* pull) {
  constexpr int64_t kBlockRows = kBlockPanels * Rows;
  for (; first < last; first += kBlockRows) {
    const int64_t end = smaller(last, first + kBlockRows);
    for (int64_t strip = 0; strip < shape.strips; ++strip) {
      const int64_t start = strip * shape.words * Width;
      const auto read = [from = x + start](int64_t word, auto& columns) {
#pragma GCC unroll 4
        for (int v = 0; v < Width; ++v) columns[v] = from[word * Width + v];
      };
      ahead.step();
      for (int64_t row = first; row < end; row += Rows) {
        add_panel<Rows, Width, Pull>(product, row, shape.triangular, shape.words, read,
                                     totals + strip * Width, Pull ? pull + start : nullptr);
      }
    }
  }
}

// totals += |F x|^2. The odd rows go first, where a triangle's are shortest.
template <int Width, bool Pull = false, class Product>
FK_INLINE void add_squared_norms(const Product& product, const ProductShape& shape,
                                 const Vec<typename Product::Word>* x,
                                 Vec<typename Product::Real>* totals, Prefetcher& ahead,
                                 Vec<typename Product::Real>* pull = nullptr) {
  const int64_t odd = shape.factor_rows % kPanel;
  constexpr decltype(&add_panels<1, Width, Pull, Product>) short_panels[] = {
      add_panels<1, Width, Pull, Product>, add_panels<2, Width, Pull, Product>,
      add_panels<3, Width, Pull, Product>, add_panels<4, Width, Pull, Product>,
      add_panels<5, Width, Pull, Product>};
  if (odd) short_panels[odd - 1](product, 0, odd, shape, x, totals, ahead, pull);
  add_panels<kPanel, Width, Pull>(product, odd, shape.factor_rows, shape, x, totals, ahead, pull);
}

}  // namespace
}  // namespace fk::cpu
