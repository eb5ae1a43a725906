// The fast precision's factors: 16-bit integers, in the order in which the product reads them.
//
// Columns are equalised by the factor's column norms, and each row is scaled to fill the integers.
// A step is four columns, in two 32-bit words. A panel is a few rows, and a chunk is a run of
// steps. The words lie by chunk, then by panel, step and row. A triangle's panels end at the
// diagonal, so the later chunks lack the first panels.
#pragma once

#include "common/density.h"
#include "cpu/dispatch.h"
#include "cpu/simd.h"

namespace fk::cpu {
namespace {

#ifdef __x86_64__
constexpr bool kHasInt16 = true;
#else
constexpr bool kHasInt16 = false;
#endif

// Lengths are Euclidean. A factor's row is scaled to at most kFactorLength, and no entry of it to
// more than kFactorPeak. A centred row is scaled to at most kRowLength, and no step of it to more
// than kStepLength. Their product then fits 32 bits, and Winograd's sum of an entry of each fits
// 16, with room for rounding.
constexpr float kFactorLength = 32700, kFactorPeak = 24570, kRowLength = 65000, kStepLength = 8190;
static_assert((kFactorLength + 128) * (kRowLength + 256) < 0x1p31f);
static_assert(kFactorPeak + kStepLength < 0x1p15f - 4);

// What an integer 1 stands for in a factor's row, given the sum and the largest of its squares.
template <class T>
T factor_unit(T sum, T largest) {
  return larger(std::sqrt(largest) / kFactorPeak, std::sqrt(sum) / kFactorLength);
}

// Below this many dimensions or factor rows, rounding the rows costs more than it saves.
constexpr int64_t kMinInt16Dims = 64, kMinInt16Rank = 24;

// A panel meets a group of vectors a chunk of steps at a time, so that they stay in the L1 cache.
constexpr int kInt16Panel = kVectorBytes == 64 ? 4 : 2, kGroup = 4;
constexpr int64_t kChunkSteps = (16 << 10) / (2 * kGroup * kVectorBytes);

inline bool uses_vnni() {
#ifdef __AVX512BW__
  return has_avx512_vnni();
#else
  return false;
#endif
}

// Equal or tiny entries of a centred row would all round one way, and their errors would add up.
// So each column is shifted by its own pseudo-random fraction, dither / kDitherScale, before it is
// rounded, and what that adds to a product is subtracted again.
constexpr int kDitherBits = 6, kDitherScale = 2 << kDitherBits;

// An odd number between -kDitherScale / 2 and kDitherScale / 2.
inline int dither(int64_t column) {
  uint32_t hash = uint32_t(column + 1) * 0x9e3779b9u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  return 2 * int(hash >> (32 - kDitherBits)) + 1 - kDitherScale / 2;
}

struct Int16Panel {
  int32_t steps;
  float units[kInt16Panel];         // what an integer 1 stands for in each row
  uint32_t own_terms[kInt16Panel];  // to subtract: the dithers' product, and Winograd's f0 f1
};

struct Int16Factor {
  int64_t rows, dims;  // no rows: the cell runs in float32
  bool triangular;
  uint32_t* words;
  float* column_scales;
  Int16Panel* panels;

  int64_t panel_count() const { return ceil_div(rows, kInt16Panel); }
  // The first panel is padded with rows of zeros, because a triangle's are shortest there.
  int64_t padding() const { return panel_count() * kInt16Panel - rows; }
  int64_t length(int64_t row) const { return row < 0 ? 0 : triangular ? row + 1 : dims; }
  int64_t steps(int64_t panel) const {
    return ceil_div(length((panel + 1) * kInt16Panel - padding() - 1), 4);
  }
  int64_t first_panel_with(int64_t step) const {
    return triangular ? (4 * step + padding()) / kInt16Panel : 0;
  }
  // Of all panels together.
  int64_t words_before(int64_t step) const {
    int64_t total = 0;
    for (int64_t panel = 0; panel < panel_count(); ++panel) total += smaller(steps(panel), step);
    return total * 2 * kInt16Panel;
  }
  int64_t word_count() const { return words_before(dims); }
};

class FactorPacker {
 public:
  explicit FactorPacker(int64_t dims)
      : dims_(dims),
        inverses_(dims),
        row_(dims + 3),
        previous_(dims + 3),
        dithers_(dims + 3),
        chunk_ends_(ceil_div(dims, 4 * kChunkSteps)) {
    for (int64_t j = 0; j < dims + 3; ++j) dithers_[j] = int16_t(dither(j));
  }

  // False if the columns cannot be equalised.
  bool pack(const float* factor, const Int16Factor& packed) const {
    if (!measure_columns(factor, packed)) return false;
    for (int64_t step = 0; 4 * step < dims_; step += kChunkSteps) {
      chunk_ends_[step / kChunkSteps] = packed.words + packed.words_before(step);
    }
    const bool winograd = !uses_vnni();
    for (int64_t index = 0; index < packed.panel_count(); ++index) {
      Int16Panel& panel = packed.panels[index];
      const int64_t steps = panel.steps = int32_t(packed.steps(index));
      memset(previous_.data(), 0, 4 * steps * sizeof(int16_t));
      for (int r = 0; r < kInt16Panel; ++r) {
        const int64_t i = index * kInt16Panel + r - packed.padding();
        panel.units[r] = round_row(factor + larger<int64_t>(i, 0) * dims_, packed.length(i), steps);
        panel.own_terms[r] = product_with_dithers(steps);
        if (winograd) panel.own_terms[r] += to_winograd(steps);
        append_row(r, steps);
      }
    }
    return true;
  }

 private:
  // Rows are too short for the hardware to see the next one coming.
  void prefetch_below(const float* entry) const {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(entry) + 2 * dims_ * sizeof(float)));
  }

  bool measure_columns(const float* factor, const Int16Factor& packed) const {
    using V = Vec<float>;
    float* __restrict norms = packed.column_scales;
    for (int64_t j = 0; j < dims_; ++j) norms[j] = 0;
    for (int64_t i = 0; i < packed.rows; ++i) {
      const float* row = factor + i * dims_;
      int64_t j = 0, length = packed.length(i);
      for (; j + kLanes<float> <= length; j += kLanes<float>) {
        prefetch_below(row + j);
        store(norms + j, mul_add(load<V>(row + j), load<V>(row + j), load<V>(norms + j)));
      }
      for (; j < length; ++j) norms[j] += row[j] * row[j];
    }
    // A triangle has no column of zeros, so there its squares have underflowed.
    bool in_range = true;
    for (int64_t j = 0; j < dims_; ++j) {
      norms[j] = __builtin_sqrtf(norms[j]);
      inverses_[j] = norms[j] > 0 ? 1 / norms[j] : 0;
      in_range &= norms[j] < infinity<float>() && (norms[j] > 0 || !packed.triangular);
    }
    return in_range;
  }

  // Fills row_, and returns what an integer 1 stands for.
  float round_row(const float* __restrict row, int64_t length, int64_t steps) const {
    using V = Vec<float>;
    const float* __restrict inverses = inverses_.data();
    V squares{}, peaks{};
    int64_t j = 0;
    for (; j + kLanes<float> <= length; j += kLanes<float>) {
      prefetch_below(row + j);
      const V equalised = load<V>(row + j) * load<V>(inverses + j);
      squares += equalised * equalised;
      peaks = larger(peaks, equalised * equalised);
    }
    float squared = 0, peak = 0;
    for (; j < length; ++j) {
      const float square = (row[j] * inverses[j]) * (row[j] * inverses[j]);
      squared += square, peak = larger(peak, square);
    }
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      squared += squares[lane], peak = larger(peak, peaks[lane]);
    }
    const float unit = factor_unit(squared, peak);
    const float scale = squared > 0x1p-120f ? 1 / unit : 0;
    int16_t* __restrict out = row_.data();
    for (j = 0; j < length; ++j) {
      const float rounded = row[j] * inverses[j] * scale + FloatFormat<float>::kRounder;
      out[j] = int16_t(bit_cast<uint32_t>(rounded));
    }
    for (; j < 4 * steps; ++j) out[j] = 0;
    return unit;
  }

  int32_t product_with_dithers(int64_t steps) const {
    const int16_t *row = row_.data(), *dithers = dithers_.data();
    int32_t product = 0;
    for (int64_t j = 0; j < 4 * steps; ++j) product += row[j] * dithers[j];
    return product / kDitherScale;
  }

  // Leaves in row_ its difference from the panel's row before, and returns its own term.
  uint32_t to_winograd(int64_t steps) const {
    int16_t* __restrict row = row_.data();
    int16_t* __restrict previous = previous_.data();
    uint32_t own_term = 0;
    for (int64_t j = 0; j < 4 * steps; j += 4) {
      own_term += uint32_t(row[j] * row[j + 2]) + uint32_t(row[j + 1] * row[j + 3]);
    }
    for (int64_t j = 0; j < 4 * steps; ++j) {
      const int16_t value = row[j];
      row[j] = int16_t(value - previous[j]);
      previous[j] = value;
    }
    return own_term;
  }

  void append_row(int r, int64_t steps) const {
    const int16_t* row = row_.data();
    for (int64_t step = 0; step < steps;) {
      uint32_t*& chunk_end = chunk_ends_[step / kChunkSteps];
      uint32_t* to = chunk_end;
      for (const int64_t last = smaller(steps, step + kChunkSteps); step < last; ++step) {
        memcpy(to + 2 * r, row + 4 * step, 2 * sizeof(uint32_t));
        to += 2 * kInt16Panel;
      }
      if (r == kInt16Panel - 1) chunk_end = to;
    }
  }

  const int64_t dims_;
  const Scratch<float> inverses_;
  const Scratch<int16_t> row_, previous_, dithers_;
  const Scratch<uint32_t*> chunk_ends_;
};

// The 16-bit factors of all cells that may use them, for the length of one call.
class Int16Factors {
 public:
  Int16Factors(const DensityParams& p, const Threads& threads)
      : size_(total_words(p)),
        cells_(size_ ? p.cells() : 0),
        words_(size_),
        column_scales_(size_ ? p.cells() * p.dims : 0),
        panels_(size_ ? p.cells() * ceil_div(p.factor_rows, kInt16Panel) : 0) {
    if (!size_) return;
    uint32_t* words = words_.data();
    for (int64_t cell = 0; cell < p.cells(); ++cell) {
      Int16Factor& factor = cells_[cell] = shape(p, cell);
      factor.words = words;
      factor.column_scales = &column_scales_[cell * p.dims];
      factor.panels = &panels_[cell * ceil_div(p.factor_rows, kInt16Panel)];
      words += factor.word_count();
      count_ += factor.rows > 0;
    }
    Tickets tickets;
    const int64_t workers = smaller(p.cells(), size_ / kWordsPerThread);
    threads.run(int(smaller<int64_t>(threads.count, workers)), [&](int) {
      const FactorPacker packer(p.dims);
      const float* factors = static_cast<const float*>(p.factors);
      for (int64_t cell; (cell = tickets.take()) < p.cells();) {
        const float* entries = factors + cell * p.factor_rows * p.dims;
        if (find(cell) && !packer.pack(entries, cells_[cell])) cells_[cell].rows = 0;
      }
    });
  }

  int64_t count() const { return count_; }
  const Int16Factor* find(int64_t cell) const {
    return size_ && cells_[cell].rows ? &cells_[cell] : nullptr;
  }

 private:
  // Packing fewer does not repay waking a thread.
  static constexpr int64_t kWordsPerThread = 25'000;

  static Int16Factor shape(const DensityParams& p, int64_t cell) {
    const bool triangular = p.rank(cell) == kTriangular;
    const int64_t rows = triangular ? p.dims : p.rank(cell);
    // Int16Group has room for as many rows as a triangle has.
    const bool suited = p.fast[cell] && rows >= kMinInt16Rank && rows <= p.dims;
    return {suited ? rows : 0, p.dims, triangular, {}, {}, {}};
  }
  static int64_t total_words(const DensityParams& p) {
    if (!kHasInt16 || !p.fast || p.dtype != DType::F32 || p.dims < kMinInt16Dims) return 0;
    int64_t words = 0;
    for (int64_t cell = 0; cell < p.cells(); ++cell) words += shape(p, cell).word_count();
    return words;
  }

  int64_t size_, count_ = 0;
  Scratch<Int16Factor> cells_;
  Scratch<uint32_t> words_;
  Scratch<float> column_scales_;
  Scratch<Int16Panel> panels_;
};

}  // namespace
}  // namespace fk::cpu
