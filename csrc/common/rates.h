// What the glue hands to the rates kernels, and their per-row maths. See docs/fairness.md.
#pragma once

#include "common/math.h"

namespace fk {

// A table has one row a group, and these columns. A slot is a position in the flattened table.
enum RateColumn : int32_t { kNegatives, kPositives, kUnlabelled, kRateColumns };

inline constexpr int64_t kMaxRateGroups = int64_t{1} << 24;
inline constexpr int32_t kNotAnId = INT32_MIN;

// The stride counts elements. An absent optional argument has no data.
struct ColumnView {
  const void* data;
  DType dtype;
  int64_t stride;
};

struct RatesParams {
  int64_t rows;
  int32_t num_groups;
  ColumnView logits, weights;  // floating point; no weights: all 1
  ColumnView labels, groups;   // any type; no labels: all -1
  double inverse_temperature;
  bool hard;

  // Forward. These arrive uninitialised, and the kernel runs even when there are no rows.
  double* sums;    // (num_groups, 3)
  double* counts;  // (num_groups, 3)
  int64_t* invalid;

  // Backward.
  const double* grad_sums;  // (num_groups, 3)
  void* grad_logits;        // (rows), contiguous, of the logits' type

  // Also the slot of every invalid row.
  FK_INLINE int32_t slots() const { return kRateColumns * num_groups; }
};

// A label or group id of any type; kNotAnId unless it is a whole number that fits.
template <class Source>
FK_INLINE int32_t as_id(Source value) {
  if constexpr (std::is_class_v<Source>) {
    return as_id(float(value));
  } else if constexpr (std::is_floating_point_v<Source>) {
    const int32_t whole = int32_t(smaller(larger(value, Source(-0x1p30)), Source(0x1p30)));
    return Source(whole) == value ? whole : kNotAnId;
  } else if constexpr (sizeof(Source) < 4 || std::is_same_v<Source, int32_t>) {
    return value;
  } else {
    const uint64_t shifted = uint64_t(value) + (std::is_signed_v<Source> ? 1u << 31 : 0u);
    return shifted >> (std::is_signed_v<Source> ? 32 : 31) ? kNotAnId : int32_t(value);
  }
}

// Calls `visitor` with the column's data as a typed pointer.
template <class Visitor>
FK_INLINE auto visit_column(const ColumnView& column, Visitor visitor) {
  switch (column.dtype) {
    case DType::F16:
      return visitor(static_cast<const Half*>(column.data));
    case DType::BF16:
      return visitor(static_cast<const BFloat16*>(column.data));
    case DType::F32:
      return visitor(static_cast<const float*>(column.data));
    case DType::F64:
      return visitor(static_cast<const double*>(column.data));
    case DType::Bool:
    case DType::U8:
      return visitor(static_cast<const uint8_t*>(column.data));
    case DType::I8:
      return visitor(static_cast<const int8_t*>(column.data));
    case DType::I16:
      return visitor(static_cast<const int16_t*>(column.data));
    case DType::U16:
      return visitor(static_cast<const uint16_t*>(column.data));
    case DType::I32:
      return visitor(static_cast<const int32_t*>(column.data));
    case DType::U32:
      return visitor(static_cast<const uint32_t*>(column.data));
    case DType::U64:
      return visitor(static_cast<const uint64_t*>(column.data));
    default:
      return visitor(static_cast<const int64_t*>(column.data));
  }
}

FK_INLINE int32_t slot_of_valid(int32_t label, int32_t group) {
  return int32_t(uint32_t(group) * kRateColumns + smaller(uint32_t(label), uint32_t(kUnlabelled)));
}

FK_INLINE int32_t slot_of(int32_t label, int32_t group, int32_t num_groups) {
  const bool valid = (uint32_t(group) < uint32_t(num_groups)) & (uint32_t(label) + 1 < 3);
  return valid ? slot_of_valid(label, group) : num_groups * kRateColumns;
}

template <class T>
FK_INLINE bool valid_weight(T weight) {
  return (weight >= T(0)) & (weight < infinity<T>());
}

// The functions below take a float, a double or a compiler vector, and keep NaN.
template <class V>
FK_INLINE V hard_decision(V logit) {
  return logit > V{} ? splat<V>(1) : (logit <= V{} ? V{} : logit);
}

// `smaller`, which GCC would compile to a comparison and a blend. If either is NaN, it is `b`.
template <class V>
FK_INLINE V least(V a, V b) {
#if defined(__AVX2__) && !defined(__CUDACC__)
  if constexpr (sizeof(V) == 32 && sizeof(ScalarOf<V>) == 4) return _mm256_min_ps(a, b);
#endif
  return smaller(a, b);
}

// exp(x) = power * exp(rest), where |rest| <= ln(2) / 2, and `power` is a power of two, or else 0
// or infinite.
template <class V>
struct SplitExp {
  using T = ScalarOf<V>;
  V power, rest;

  FK_INLINE static SplitExp of(V x) {
    using F = FloatFormat<T>;
    constexpr double kLn2 = 0.6931471805599453;
    x = least(splat<V>(T((F::kBias + 1) * kLn2)), -least(splat<V>(T(F::kBias * kLn2)), -x));
    const V rounder = splat<V>(F::kRounder + F::kBias);
    const V shifted = mul_add(x, splat<V>(T(1 / kLn2)), rounder);
    const V n = shifted - rounder;
    return {bit_cast<V>(bit_cast<typename Lanes<V>::Bits>(shifted) << F::kFractionBits),
            mul_add(n, splat<V>(-F::kLn2Low), mul_add(n, splat<V>(-F::kLn2High), x))};
  }

  struct Sigmoid {
    V value, slope;
  };

  // The sigmoid at -x. It divides anyway, so exp(rest) is Pade's ratio: half a polynomial's work.
  FK_INLINE Sigmoid falling_sigmoid() const {
    const V square = rest * rest, one = splat<V>(1);
    V even = splat<V>(T(1.0 / 10)), odd = splat<V>(T(1.0 / 120));
    if constexpr (sizeof(T) == 8) {
      even = mul_add(square, splat<V>(1.0 / 665280), splat<V>(1.0 / 792));
      even = mul_add(square, even, splat<V>(5.0 / 44));
      odd = mul_add(square, splat<V>(1.0 / 15840), splat<V>(1.0 / 66));
    }
    even = mul_add(square, even, one);
    odd = mul_add(square, odd, splat<V>(0.5));
    const V top = power * mul_add(rest, odd, even), bottom = mul_add(-rest, odd, even);
    const V value = bottom / (top + bottom);
    return {value, value * least(top / (top + bottom), one)};  // infinity over infinity gives 1
  }
};

template <class V>
FK_INLINE V sigmoid(V x) {
  return SplitExp<V>::of(-x).falling_sigmoid().value;
}

template <class V>
FK_INLINE V sigmoid_slope(V x) {
  return SplitExp<V>::of(-x).falling_sigmoid().slope;
}

}  // namespace fk
