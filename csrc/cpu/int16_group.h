// The fast precision's |F x|^2: a group of vectors of centred rows, rounded to 16 bits.
#pragma once

#include "cpu/density_product.h"
#include "cpu/int16_steps.h"

namespace fk::cpu {
namespace {

// Each lane of a vector is one row of features. round() fills the group's kGroup vectors a strip at
// a time, and squared_norms() then multiplies them by a factor.
class Int16Group {
  using V = Vec<float>;

 public:
  explicit Int16Group(int64_t dims)
      : dims_(dims),
        steps_(ceil_div(dims, 4)),
        words_(steps_),
        own_terms_(steps_),
        carried_(ceil_div(dims, kInt16Panel)),
        rounders_(4 * steps_) {
    // Adding one leaves kDitherBits bits of fraction in a float, which join() cuts off.
    constexpr float kRounder = FloatFormat<float>::kRounder / (1 << kDitherBits);
    for (int64_t j = 0; j < 4 * steps_; ++j) {
      rounders_[j] = kRounder + float(dither(j) + kDitherScale / 2 - 1) / kDitherScale;
    }
  }

  // Rounds a strip, which centred(column, vector) reads, into the vectors from `first` on.
  // `staged` is scratch memory for one strip.
  template <int Width, class Centred>
  [[gnu::noinline]] void round(Centred centred, const float* column_scales, int first,
                               V* __restrict staged) {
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
    Words own_term[Width] = {};
    const auto words = words_.data();
    const auto own_terms = own_terms_.data();
    const float* __restrict rounders = rounders_.data();
    for (int v = 0; v < Width; ++v) {
      V& unit = units_[first + v];
      for (int lane = 0; lane < kLanes<float>; ++lane) {
        // larger() keeps a NaN only as its second argument.
        unit[lane] = larger(__builtin_sqrtf(longest_step[v][lane]) / kStepLength,
                            __builtin_sqrtf(squares[v][lane]) / kRowLength);
      }
      scales[v] = unit > 0 ? 1.0f / unit : V{};
    }
    each_step<Width>([&](int64_t step, int columns, int v) __attribute__((always_inline)) {
      const auto rounded = [&](int k) {
        const V value = k < columns ? staged[(4 * step + k) * Width + v] : V{};
        return bit_cast<Words>(mul_add(value, scales[v], splat<V>(rounders[4 * step + k])));
      };
      const Words x0 = join(rounded(0), rounded(1)), x1 = join(rounded(2), rounded(3));
      words[step][first + v] = x0;
      words[step][kGroup + first + v] = x1;
      own_terms[step][first + v] = own_term[v] += multiply_pairs(x0, x1);
    });
  }

  // Writes |F x|^2 for the first `vectors` vectors.
  void squared_norms(const Int16Factor& factor, int vectors, V* out, Prefetcher& ahead) const {
    for (int v = vectors; v < kGroup; ++v) {
      for (int64_t step = 0; step < steps_; ++step) {
        words_[step][v] = words_[step][kGroup + v] = own_terms_[step][v] = Words{};
      }
    }
    V totals[kGroup] = {};
    uses_vnni() ? multiply<true>(factor, totals, ahead) : multiply<false>(factor, totals, ahead);
    for (int v = 0; v < vectors; ++v) {
      // The integers of a row whose square is infinite or NaN mean nothing.
      out[v] = units_[v] < infinity<V>() ? totals[v] * units_[v] * units_[v] : units_[v];
    }
  }

 private:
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
#pragma GCC unroll 16
    for (int i = 0; i < kInt16Panel * kGroup; ++i) visit(i / kGroup, i % kGroup);
  }

  template <bool Vnni>
  [[gnu::noinline]] void multiply(const Int16Factor& factor, V* totals, Prefetcher& ahead) const {
    const uint32_t* f = factor.words;
    const auto own_terms = own_terms_.data();
    const Int16Panel* end = factor.panels + factor.panel_count();
    for (int64_t done = 0; done < steps_; done += kChunkSteps) {
      const Words* x = words_[done];
      const int64_t start = factor.first_panel_with(done);
      PanelSums* carried = &carried_[start];
      for (const Int16Panel* panel = factor.panels + start; panel < end; ++panel, ++carried) {
        PanelSums sums;
        if (done) {
          each_sum([&](int r, int v) { sums[r][v] = (*carried)[r][v]; });
        } else {
          ahead.step();
          const Words* own = own_terms[panel->steps - 1];
          each_sum(
              [&](int r, int v) { sums[r][v] = -panel->own_terms[r] - (Vnni ? Words{} : own[v]); });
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
  const Scratch<Words[2 * kGroup]> words_;  // by step: x0, then x1
  const Scratch<Words[kGroup]> own_terms_;  // Winograd's x0 x1, summed up to each step
  const Scratch<PanelSums> carried_;        // from one chunk to the next
  const Scratch<float> rounders_;           // by column
  V units_[kGroup];                         // what an integer 1 stands for
};

}  // namespace
}  // namespace fk::cpu
