// The fast precision's inner loop: a panel of a factor times a group of vectors, in 16-bit
// integers.
//
// VNNI multiplies and adds in one instruction. Without it the multipliers are the bottleneck, and
// Winograd's inner product trades half of their work for additions, exactly:
//   x0 f0 + x1 f1 = (x0 + f1)(x1 + f0) - x0 x1 - f0 f1.
// The last two are each side's "own terms". Sums wrap, so only their total has to fit.
//
// Of a step's four columns, x0 and f0 hold the first two and x1 and f1 the others. The functions
// that add steps take at least one, f as [step][row][f0, f1] and x as [step][x0, x1][vector].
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

// The 16 bits of each that lie above the dither's.
FK_INLINE Words join(Words low, Words high) {
  low >>= kDitherBits, high <<= 16 - kDitherBits;
#ifdef FK_AVX2_REGISTERS
  return Words(_mm256_blend_epi16(__m256i(low), __m256i(high), 0xaa));
#else
  return (low & 0xffff) | (high & 0xffff0000);
#endif
}

// In each word, the signed products of the low halves and of the high halves, added.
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
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kInt16Panel; ++i) {
      const int half = i / kInt16Panel, r = i % kInt16Panel;
#pragma GCC unroll 4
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

// The panel's rows are stored as differences, so each x + f follows from the one before.
FK_INLINE void add_winograd_steps(const uint32_t* f, const Words* x, int64_t steps,
                                  PanelSums& sums) {
#ifdef FK_AVX2_REGISTERS
  // The loop below, in assembly: compilers spill, and the order decides how evenly the four vector
  // pipes are fed. A search on Zen 3 found this one, which leaves none idle. Destinations go last.
  // FK_F broadcasts a word of f, FK_ADD_X adds a vector of x, and FK_SUM(a, 4 r + v) adds to a sum.
  // clang-format off
#define FK_F(word, to) "vpbroadcastd " #word "*4(%[f]), %%ymm" #to "\n"
#define FK_ADD_X(vector, a, to) "vpaddw " #vector "*32(%[x]), %%ymm" #a ", %%ymm" #to "\n"
#define FK_ADD(a, b, to) "vpaddw %%ymm" #a ", %%ymm" #b ", %%ymm" #to "\n"
#define FK_MUL(a, b, to) "vpmaddwd %%ymm" #a ", %%ymm" #b ", %%ymm" #to "\n"
#define FK_SUM(a, sum) "vpaddd %%ymm" #a ", %" #sum ", %" #sum "\n"
  asm(".p2align 6\n1:\n"
      FK_F(0, 15) FK_F(1, 14) FK_ADD_X(0, 14, 13) FK_ADD_X(4, 15, 12)
      FK_F(3, 11) FK_F(2, 10) FK_ADD(13, 11, 9) FK_MUL(13, 12, 13)
      FK_SUM(13, 0) FK_ADD(12, 10, 12) FK_MUL(9, 12, 12) FK_ADD_X(5, 15, 9)
      FK_ADD_X(1, 14, 13) FK_ADD(9, 10, 8) FK_MUL(13, 9, 9) FK_ADD(13, 11, 13)
      FK_SUM(12, 4) FK_ADD_X(2, 14, 12) FK_SUM(9, 1) FK_MUL(13, 8, 8)
      FK_SUM(8, 5) FK_ADD(12, 11, 8) FK_ADD_X(6, 15, 13) FK_ADD_X(7, 15, 15)
      FK_MUL(12, 13, 12) FK_ADD(13, 10, 13) FK_ADD_X(3, 14, 14) FK_MUL(8, 13, 13)
      FK_SUM(13, 6) FK_ADD(15, 10, 10) FK_SUM(12, 2) FK_MUL(14, 15, 15)
      FK_ADD(14, 11, 14) FK_SUM(15, 3) FK_MUL(14, 10, 10) FK_SUM(10, 7)
      "add $8*32, %[x]\nadd $4*4, %[f]\ndec %k[steps]\njnz 1b"
      : "+x"(sums[0][0]), "+x"(sums[0][1]), "+x"(sums[0][2]), "+x"(sums[0][3]),
        "+x"(sums[1][0]), "+x"(sums[1][1]), "+x"(sums[1][2]), "+x"(sums[1][3]),
        [f] "+r"(f), [x] "+r"(x), [steps] "+r"(steps)
      :
      : "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
#undef FK_F
#undef FK_ADD_X
#undef FK_ADD
#undef FK_MUL
#undef FK_SUM
  // clang-format on
#else
  for (; steps; --steps, f += 2 * kInt16Panel, x += 2 * kGroup) {
    Halves terms[2 * kGroup];
#pragma GCC unroll 4
    for (int r = 0; r < kInt16Panel; ++r) {
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kGroup; ++i) {
        terms[i] = (r ? terms[i] : Halves(x[i])) + Halves(splat<Words>(f[2 * r + 1 - i / kGroup]));
      }
#pragma GCC unroll 4
      for (int v = 0; v < kGroup; ++v) {
        sums[r][v] += multiply_pairs(Words(terms[v]), Words(terms[kGroup + v]));
      }
    }
  }
#endif
}

}  // namespace
}  // namespace fk::cpu
