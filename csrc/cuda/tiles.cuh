// Small tools that all the kernels share.
#pragma once

#include "common/math.h"
#include "cuda/hardware.cuh"

namespace fk::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarpLanes;

template <class Int>
FK_INLINE Int pieces(Int total, int size) {
  return (total + size - 1) / size;
}

// Aligned so that it moves in the widest loads and stores there are.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Packet {
  T at[N];
};
template <class T>
using Four = Packet<T, 4>;

FK_DEVICE int warp_index() { return unsigned(thread_index()) / kWarpLanes; }
FK_DEVICE int lane_index() { return unsigned(thread_index()) % kWarpLanes; }
FK_DEVICE int64_t grid_thread() { return int64_t{block_index()} * kThreads + thread_index(); }

// The largest power of two that is at most |x|: 0 for a subnormal, infinity if x is not finite.
template <class T>
FK_INLINE T binade(T x) {
  using Bits = typename Lanes<T>::Bits;
  return bit_cast<T>(bit_cast<Bits>(x) & bit_cast<Bits>(infinity<T>()));
}

}  // namespace fk::cuda
