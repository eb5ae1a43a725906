// Compiler vectors of the width of the instruction set being compiled. For *_simd.cpp only.
#pragma once

#include <new>

#include "common/math.h"

namespace fk::cpu {
namespace {

#if defined(FK_VECTOR_BYTES)  // lets tests run a wider set's tiling on a narrower CPU
constexpr int kVectorBytes = FK_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Bytes>
struct VectorType {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorType<T, Bytes>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class V>
FK_INLINE V load(const void* from) {
  V vector;
  memcpy(&vector, from, sizeof(V));
  return vector;
}

template <class V>
FK_INLINE void store(void* to, V vector) {
  memcpy(to, &vector, sizeof(V));
}

FK_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class T, class Source>
FK_INLINE void convert_typed(const Source* from, int64_t stride, int64_t count, T* __restrict to) {
  int64_t i = 0;
  if (stride == 1) {
#ifdef __F16C__
    if constexpr (std::is_same_v<Source, Half>) {
      for (; i + 8 <= count; i += 8) {
        const Vec<float, 32> wide = _mm256_cvtph_ps(load<__m128i>(from + i));
        const auto converted = __builtin_convertvector(wide, Vec<T, 8 * sizeof(T)>);
        memcpy(to + i, &converted, sizeof(converted));
      }
    }
#endif
    for (; i < count; ++i) to[i] = T(from[i]);
  }
  for (; i < count; ++i) to[i] = T(from[i * stride]);
}

// Copies `count` floating-point elements, from element `first` on, into contiguous T.
template <class T>
void convert_reals(const void* data, DType dtype, int64_t first, int64_t stride, int64_t count,
                   T* to) {
  switch (dtype) {
    case DType::F16:
      return convert_typed(static_cast<const Half*>(data) + first, stride, count, to);
    case DType::BF16:
      return convert_typed(static_cast<const BFloat16*>(data) + first, stride, count, to);
    case DType::F32:
      return convert_typed(static_cast<const float*>(data) + first, stride, count, to);
    default:
      return convert_typed(static_cast<const double*>(data) + first, stride, count, to);
  }
}

// Uninitialised memory that starts on a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : block_(count ? ::operator new(count * sizeof(T) + 63) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::operator delete(block_); }

  T* data() const { return reinterpret_cast<T*>((uintptr_t(block_) + 63) & ~uintptr_t{63}); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  void* block_;
};

}  // namespace
}  // namespace fk::cpu
