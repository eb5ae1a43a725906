// The fast precision's |F x|^2: one thread's centred rows, rounded to 16 bits in groups of vectors.
#pragma once

#include "cpu/density_product.h"
#include "cpu/int16_steps.h"

namespace fk::cpu {
namespace {

class Int16Rows {
  using V = Vec<float>;

 public:
  Int16Rows(int64_t dims, int64_t vectors)
      : dims_(dims),
        steps_(ceil_div(dims, 4)),
        words_(padded(vectors) * steps_ * 2),
        own_terms_(padded(vectors) * steps_),
        carried_(vectors ? ceil_div(dims, kInt16Panel) : 0),
        units_(vectors) {}

  // Rounds a strip, which centred(column, vector) reads, into the vectors from `first` on.
  template <int Width, class Centred>
  [[gnu::noinline]] void round(Centred centred, const float* column_scales, int64_t first,
                               V* __restrict staged) const {
    V squares[Width] = {}, longest_step[Width] = {};
    each_step<Width>([&](int64_t step, int columns, int v) __attribute__((always_inline)) {
      V sum{};
#pragma GCC unroll 4
      for (int k = 0; k < columns; ++k) {
        const int64_t j = 4 * step + k;
        const V value = staged[j * Width + v] = centred(j, v) * column_scales[j];
        sum = k ? mul_add(value, value, sum) : value * value;
      }
      squares[v] += sum;
      longest_step[v] = larger(longest_step[v], sum);
    });

    V scales[Width];
    Words *words[Width], *own_terms[Width], own_term[Width] = {};
    for (int v = 0; v < Width; ++v) {
      V& unit = units_[first + v];
      for (int lane = 0; lane < kLanes<float>; ++lane) {
        unit[lane] = larger(__builtin_sqrtf(squares[v][lane]) / kRowLength,
                            __builtin_sqrtf(longest_step[v][lane]) / kStepLength);
      }
      scales[v] = unit > 0 ? 1.0f / unit : V{};
      words[v] = words_of(first + v);
      own_terms[v] = own_terms_of(first + v);
    }
    each_step<Width>([&](int64_t step, int columns, int v) __attribute__((always_inline)) {
      const auto rounded = [&](int k) {
        const V value = k < columns ? staged[(4 * step + k) * Width + v] : V{};
        return bit_cast<Words>(mul_add(value, scales[v], splat<V>(FloatFormat<float>::kRounder)));
      };
      const Words x0 = join(rounded(0), rounded(1)), x1 = join(rounded(2), rounded(3));
      words[v][2 * step * kGroup] = x0;
      words[v][(2 * step + 1) * kGroup] = x1;
      own_terms[v][step * kGroup] = own_term[v] += multiply_pairs(x0, x1);
    });
  }

  void squared_norms(const Int16Factor& factor, int64_t vectors, V* out, Prefetcher& ahead) const {
    for (int64_t spare = vectors; spare < padded(vectors); ++spare) {
      for (int64_t i = 0; i < 2 * steps_; ++i) words_of(spare)[i * kGroup] = Words{};
      for (int64_t i = 0; i < steps_; ++i) own_terms_of(spare)[i * kGroup] = Words{};
    }
    for (int64_t first = 0; first < vectors; first += kGroup) {
      V totals[kGroup] = {};
      if (uses_vnni()) {
        add_group<true>(factor, first, totals, ahead);
      } else {
        add_group<false>(factor, first, totals, ahead);
      }
      for (int64_t v = first; v < smaller(first + kGroup, vectors); ++v) {
        // A row whose square overflows was rounded to zeros.
        out[v] = units_[v] < infinity<V>() ? totals[v - first] * units_[v] * units_[v] : units_[v];
      }
    }
  }

 private:
  static int64_t padded(int64_t vectors) { return ceil_div(vectors, kGroup) * kGroup; }

  Words* words_of(int64_t vector) const {
    return &words_[vector / kGroup * steps_ * 2 * kGroup + vector % kGroup];
  }
  Words* own_terms_of(int64_t vector) const {
    return &own_terms_[vector / kGroup * steps_ * kGroup + vector % kGroup];
  }

  // Calls visit(step, its number of columns, vector).
  template <int Width, class Visit>
  FK_INLINE void each_step(const Visit& visit) const {
    for (int64_t step = 0, whole = dims_ / 4; step < whole; ++step) {
#pragma GCC unroll 4
      for (int v = 0; v < Width; ++v) visit(step, 4, v);
    }
#pragma GCC unroll 4
    for (int v = 0; v < Width; ++v) {
      if (dims_ % 4) visit(dims_ / 4, dims_ % 4, v);
    }
  }

  template <class Visit>
  FK_INLINE static void each_sum(const Visit& visit) {
#pragma GCC unroll 18
    for (int i = 0; i < kInt16Panel * kGroup; ++i) visit(i / kGroup, i % kGroup);
  }

  template <bool Vnni>
  [[gnu::noinline]] void add_group(const Int16Factor& factor, int64_t first, V* totals,
                                   Prefetcher& ahead) const {
    const uint32_t* f = factor.words;
    const Words* own_terms = own_terms_of(first);
    const Int16Panel* end = factor.panels + factor.panel_count();
    for (int64_t done = 0; done < steps_; done += kChunkSteps) {
      const Words* x = words_of(first) + done * 2 * kGroup;
      const int64_t start = factor.first_panel_with(done);
      PanelSums* carried = &carried_[start];
      for (const Int16Panel* panel = factor.panels + start; panel < end; ++panel, ++carried) {
        PanelSums sums;
        if (done) {
          each_sum([&](int r, int v) { sums[r][v] = (*carried)[r][v]; });
        } else {
          ahead.step();
          const Words* own = own_terms + (panel->steps - 1) * kGroup;
          each_sum(
              [&](int r, int v) { sums[r][v] = Vnni ? Words{} : -panel->own_terms[r] - own[v]; });
        }
        const int64_t left = panel->steps - done, steps = smaller(left, kChunkSteps);
        Vnni ? add_vnni_steps(f, x, steps, sums) : add_winograd_steps(f, x, steps, sums);
        f += steps * 2 * kInt16Panel;
        if (left > kChunkSteps) {
          each_sum([&](int r, int v) { (*carried)[r][v] = sums[r][v]; });
          continue;
        }
        each_sum([&](int r, int v) {
          const V whitened = __builtin_convertvector(Vec<int32_t>(sums[r][v]), V) * panel->units[r];
          totals[v] = mul_add(whitened, whitened, totals[v]);
        });
      }
    }
  }

  const int64_t dims_, steps_;
  const Scratch<Words> words_;
  const Scratch<Words> own_terms_;    // Winograd's x0 x1, summed up to each step
  const Scratch<PanelSums> carried_;  // from one chunk to the next
  const Scratch<V> units_;            // what an integer 1 stands for
};

}  // namespace
}  // namespace fk::cpu
