// Element types, and strided views of tensors whose type is known only at run time.
#pragma once

#include <cstdint>
#include <cstring>

// Always inlined, so that no copy built for one instruction set is called from another.
#ifdef __CUDACC__
#define FK_INLINE __host__ __device__ __forceinline__
#else
#define FK_INLINE [[gnu::always_inline]] inline
#endif

namespace fk {

enum class DType : int32_t { F16, BF16, F32, F64, Bool, U8, I8, I16, I32, I64, U16, U32, U64 };

template <class To, class From>
FK_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

struct Half {
  uint16_t bits;
  FK_INLINE explicit operator float() const {
    const uint32_t shifted = uint32_t(bits & 0x7fff) << 13;
    const uint32_t exponent = shifted & 0x0f800000;
    const uint32_t rebiased = shifted + (exponent == 0x0f800000 ? 224u << 23 : 112u << 23);
    const float subnormal = float(int32_t(bits & 0x3ff)) * 0x1p-24f;
    const uint32_t magnitude = exponent == 0 ? bit_cast<uint32_t>(subnormal) : rebiased;
    return bit_cast<float>(magnitude | uint32_t(bits & 0x8000) << 16);
  }
  FK_INLINE explicit operator double() const { return double(float(*this)); }
};

struct BFloat16 {
  uint16_t bits;
  FK_INLINE explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
  FK_INLINE explicit operator double() const { return double(float(*this)); }
};

// Element `index` of floating-point data, as a T.
template <class T>
FK_INLINE T load_real(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::F16:
      return T(static_cast<const Half*>(data)[index]);
    case DType::BF16:
      return T(static_cast<const BFloat16*>(data)[index]);
    case DType::F32:
      return T(static_cast<const float*>(data)[index]);
    default:
      return T(static_cast<const double*>(data)[index]);
  }
}

// Strides count elements. An absent optional argument has no data.
struct MatrixView {
  const void* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;

  template <class T>
  FK_INLINE T at(int64_t row, int64_t column) const {
    return load_real<T>(data, dtype, row * row_stride + column * column_stride);
  }
};

}  // namespace fk
