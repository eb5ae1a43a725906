// The fast precision's inner loop: a panel of a factor times a group of vectors, in 16-bit
// integers.
//
// VNNI multiplies and adds in one instruction. Without it the multipliers are the bottleneck, and
// Winograd's inner product trades half of their work for additions, exactly:
//   x0 f0 + x1 f1 = (x0 + f1)(x1 + f0) - x0 x1 - f0 f1.
// The last two terms are each side's own. Sums wrap, so only their total has to fit.
#pragma once

#include "cpu/int16_factors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(FK_VECTOR_BYTES)
#define FK_AVX2_REGISTERS
#endif

namespace fk::cpu {
namespace {

using Words = Vec<uint32_t>;
using Halves = Vec<uint16_t>;
using PanelSums = Words[kInt16Panel][kGroup];

// The low halves of both.
FK_INLINE Words join(Words low, Words high) {
#ifdef FK_AVX2_REGISTERS
  return Words(_mm256_blend_epi16(__m256i(low), __m256i(high << 16), 0xaa));
#else
  return (low & 0xffff) | high << 16;
#endif
}

FK_INLINE Words multiply_pairs(Words a, Words b) {
#if defined(FK_VECTOR_BYTES) || !defined(__x86_64__)
  const auto high = [](Words words) { return Words(Vec<int32_t>(words) >> 16); };
  return high(a) * high(b) + high(a << 16) * high(b << 16);
#elif defined(__AVX512BW__)
  return Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  return Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#endif
}

FK_INLINE void add_vnni_steps(const uint32_t* f, const Words* x, int64_t steps, PanelSums& sums) {
  for (; steps; --steps, f += 2 * kInt16Panel, x += 2 * kGroup) {
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kInt16Panel; ++i) {
      const int half = i / kInt16Panel, r = i % kInt16Panel;
#pragma GCC unroll 3
      for (int v = 0; v < kGroup; ++v) {
        const Words word = splat<Words>(f[2 * r + half]), column = x[half * kGroup + v];
#ifdef __AVX512BW__
        asm("vpdpwssd %2, %1, %0" : "+v"(sums[r][v]) : "v"(word), "v"(column));
#else
        sums[r][v] += multiply_pairs(word, column);
#endif
      }
    }
  }
}

// The panel's rows are stored as differences, so each x + f is updated in place.
FK_INLINE void add_winograd_steps(const uint32_t* f, const Words* x, int64_t steps,
                                  PanelSums& sums) {
#ifdef FK_AVX2_REGISTERS
  // The loop below, in assembly: it needs all 16 registers, and compilers spill.
  // clang-format off
#define FK_X(i) #i "*32(%[x])"
#define FK_TERM(i) "%%ymm" #i
#define FK_ADD(word, from, i, j, k)               \
  "vpbroadcastd " #word "*4(%[f]), %%ymm15\n"     \
  "vpaddw " from(i) ", %%ymm15, " FK_TERM(i) "\n" \
  "vpaddw " from(j) ", %%ymm15, " FK_TERM(j) "\n" \
  "vpaddw " from(k) ", %%ymm15, " FK_TERM(k) "\n"
#define FK_MULTIPLY(i, j, sum)                         \
  "vpmaddwd " FK_TERM(i) ", " FK_TERM(j) ", %%ymm15\n" \
  "vpaddd %%ymm15, %" #sum ", %" #sum "\n"
#define FK_ROW(from, f0, f1, a, b, c)                 \
  FK_ADD(f1, from, 0, 1, 2) FK_ADD(f0, from, 3, 4, 5) \
  FK_MULTIPLY(0, 3, a) FK_MULTIPLY(1, 4, b) FK_MULTIPLY(2, 5, c)
#define FK_STEP                                                                             \
  FK_ROW(FK_X, 0, 1, 0, 1, 2) FK_ROW(FK_TERM, 2, 3, 3, 4, 5) FK_ROW(FK_TERM, 4, 5, 6, 7, 8) \
  "add $6*4, %[f]\nadd $6*32, %[x]\n"
  asm("test $1, %[steps]\njnz 2f\n"
      "1: prefetcht0 1024(%[f])\n" FK_STEP
      "2:\n" FK_STEP
      "sub $2, %[steps]\njg 1b"
      : "+x"(sums[0][0]), "+x"(sums[0][1]), "+x"(sums[0][2]),
        "+x"(sums[1][0]), "+x"(sums[1][1]), "+x"(sums[1][2]),
        "+x"(sums[2][0]), "+x"(sums[2][1]), "+x"(sums[2][2]),
        [f] "+r"(f), [x] "+r"(x), [steps] "+r"(steps)
      :
      : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm15", "cc", "memory");
  // clang-format on
#else
  for (; steps; --steps, f += 2 * kInt16Panel, x += 2 * kGroup) {
    Halves terms[2 * kGroup];
#pragma GCC unroll 6
    for (int r = 0; r < kInt16Panel; ++r) {
#pragma GCC unroll 6
      for (int i = 0; i < 2 * kGroup; ++i) {
        terms[i] = (r ? terms[i] : Halves(x[i])) + Halves(splat<Words>(f[2 * r + 1 - i / kGroup]));
      }
#pragma GCC unroll 3
      for (int v = 0; v < kGroup; ++v) {
        sums[r][v] += multiply_pairs(Words(terms[v]), Words(terms[kGroup + v]));
      }
    }
  }
#endif
}

}  // namespace
}  // namespace fk::cpu
