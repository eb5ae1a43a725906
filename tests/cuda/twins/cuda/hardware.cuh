// Host twins of csrc/cuda/hardware.cuh, which this file hides by coming first on the include path.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "machine.h"

#define FK_DEVICE inline
#define FK_KERNEL(threads, blocks_per_multiprocessor) void
#define FK_UNROLL
#define FK_KEEP_LOOP
#define FK_TENSOR_CORES 1

namespace fk::cuda {

using twin::any_in_block;
using twin::block_count;
using twin::block_index;
using twin::commit_copies;
using twin::mma;
using twin::pack_halves;
using twin::shuffle_xor;
using twin::thread_index;
using twin::unpack_half;

template <typename T>
T* shared_memory() {
  return static_cast<T*>(twin::shared_memory());
}

inline void sync_block() { any_in_block(false); }

// Fibers switch only at barriers and warp instructions, so a plain update is atomic.
template <typename T>
void atomic_add(T* address, T value) {
  *address += value;
}

inline void atomic_max(unsigned long long* address, unsigned long long value) {
  *address = std::max(*address, value);
}

// The source is read here, in code that AddressSanitizer watches, and lands only at the wait.
template <int kBytes>
void copy_async(void* shared, const void* global, bool present = true) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  twin::require(reinterpret_cast<uintptr_t>(global) % kBytes == 0, "a copy's source is unaligned");
  twin::Copy copy{shared, kBytes, {}};
  if (present) std::memcpy(copy.data, global, kBytes);
  twin::start_copy(copy);
}

template <int kPending>
void wait_copies() {
  twin::wait_copies(kPending);
}

template <typename Params>
void launch(void (*kernel)(Params), int64_t blocks, int threads, size_t shared_bytes, void* stream,
            Params params) {
  twin::run_grid([&] { kernel(params); }, blocks, threads, shared_bytes, stream);
}

inline void fill_zeros(void* address, size_t bytes, void* stream) {
  twin::require_current(stream);
  std::memset(address, 0, bytes);
}

template <typename Params>
bool compiled_with_tensor_cores(void (*)(Params)) {
  return twin_architecture >= 80;
}

// Few, so that small inputs already take several turns of a grid-stride loop.
inline int multiprocessor_count() { return 2; }

}  // namespace fk::cuda
