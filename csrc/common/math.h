// exp and log for a float, a double or a compiler vector of either. Every back end runs these.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/scalars.h"

#if defined(__FMA__) && !defined(__CUDACC__)
#include <immintrin.h>
#elif defined(__aarch64__) && !defined(__CUDACC__)
#include <arm_neon.h>
#endif

namespace fk {

template <class V>
struct Lanes {
  using Scalar = std::remove_cvref_t<decltype(V{}[0])>;
  using Bits = decltype(V{} < V{});
};
template <>
struct Lanes<float> {
  using Scalar = float;
  using Bits = int32_t;
};
template <>
struct Lanes<double> {
  using Scalar = double;
  using Bits = int64_t;
};
template <class V>
using ScalarOf = typename Lanes<V>::Scalar;

// Subtracting zero is a no-op that the compiler drops; adding zero is not.
template <class V>
FK_INLINE V splat(ScalarOf<V> value) {
  return value - V{};
}

template <class V>
FK_INLINE V infinity() {
  return splat<V>(ScalarOf<V>(INFINITY));
}

template <class V>
FK_INLINE V not_a_number() {
  return splat<V>(ScalarOf<V>(NAN));
}

template <class V>
FK_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
FK_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

// a * b + c, in one rounding wherever the hardware has that.
template <class V>
FK_INLINE V mul_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool single = sizeof(ScalarOf<V>) == 4;
#if defined(__CUDACC__) || defined(__FMA__) || defined(__aarch64__)
  if constexpr (std::is_same_v<V, float>) return fmaf(a, b, c);
  if constexpr (std::is_same_v<V, double>) return fma(a, b, c);
#endif
#if defined(__AVX512F__) && !defined(__CUDACC__)
  if constexpr (sizeof(V) == 64 && single) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 64 && !single) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(__FMA__) && !defined(__CUDACC__)
  if constexpr (sizeof(V) == 32 && single) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 32 && !single) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__) && !defined(__CUDACC__)
  if constexpr (sizeof(V) == 16 && single) return vfmaq_f32(c, a, b);
  if constexpr (sizeof(V) == 16 && !single) return vfmaq_f64(c, a, b);
#endif
  return a * b + c;
}

template <class T>
struct FloatFormat {
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  static constexpr T kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
  // ln 2 in two parts, the first short enough for its multiples to be exact.
  static constexpr T kLn2High = kSingle ? 0.693359375 : 0x1.62e42feep-1;
  static constexpr T kLn2Low = kSingle ? -2.12194440e-4 : 0x1.a39ef35793c76p-33;
};

// 1/First! + x/(First+1)! + ..., given First!.
template <int First, int Last, int64_t Factorial, class V>
FK_INLINE V exp_series(V x) {
  const V term = splat<V>(ScalarOf<V>(1.0 / double(Factorial)));
  if constexpr (First == Last) {
    return term;
  } else {
    return mul_add(exp_series<First + 1, Last, Factorial*(First + 1)>(x), x, term);
  }
}

// exp(x) for x <= 0. NaN, and anything whose result would be subnormal, gives 0.
template <class V>
FK_INLINE V exp_nonpositive(V x) {
  using T = ScalarOf<V>;
  using F = FloatFormat<T>;
  using Bits = typename Lanes<V>::Bits;
  const V lowest = splat<V>(F::kSingle ? -87 : -708);
  const V clamped = larger(x, lowest);
  const V rounder = splat<V>(F::kRounder);
  const V shifted = mul_add(clamped, splat<V>(T(1.4426950408889634)), rounder);
  const V n = shifted - rounder;
  const V rest = mul_add(n, splat<V>(-F::kLn2Low), mul_add(n, splat<V>(-F::kLn2High), clamped));
  const Bits power = (bit_cast<Bits>(shifted) - bit_cast<Bits>(rounder) + F::kBias)
                     << F::kFractionBits;
  const V result = exp_series<0, (F::kSingle ? 7 : 13), 1>(rest) * bit_cast<V>(power);
  return x > lowest ? result : V{};
}

// 1/First + x/(First+2) + ... + x^k/Last.
template <int First, int Last, class V>
FK_INLINE V atanh_series(V x) {
  const V term = splat<V>(ScalarOf<V>(1.0 / First));
  if constexpr (First == Last) {
    return term;
  } else {
    return mul_add(atanh_series<First + 2, Last>(x), x, term);
  }
}

// log(x) for a positive, normal, finite x.
template <class V>
FK_INLINE V log_positive(V x) {
  using T = ScalarOf<V>;
  using F = FloatFormat<T>;
  using Bits = typename Lanes<V>::Bits;
  const V one = splat<V>(1), rounder = splat<V>(F::kRounder);
  const Bits origin = bit_cast<Bits>(splat<V>(T(0.7071067811865476)));
  const Bits exponent = (bit_cast<Bits>(x) - origin) >> F::kFractionBits;
  const V fraction = bit_cast<V>(bit_cast<Bits>(x) - (exponent << F::kFractionBits));
  const V n = bit_cast<V>(bit_cast<Bits>(rounder) + exponent) - rounder;
  const V s = (fraction - one) / (fraction + one);
  const V series = (s + s) * atanh_series<1, (F::kSingle ? 9 : 21)>(s * s);
  return mul_add(n, splat<V>(F::kLn2High), mul_add(n, splat<V>(F::kLn2Low), series));
}

// log(x) for a finite x: -inf at 0, and NaN below that or for NaN.
template <class V>
FK_INLINE V log_any(V x) {
  using T = ScalarOf<V>;
  const auto tiny = x < splat<V>(T(0x1p-100));
  const V lifted = log_positive(tiny ? larger(x * T(0x1p64), V{}) : x);
  const V result = tiny ? lifted - T(64 * 0.6931471805599453) : lifted;
  return x > V{} ? result : (x == V{} ? -infinity<V>() : not_a_number<V>());
}

}  // namespace fk
