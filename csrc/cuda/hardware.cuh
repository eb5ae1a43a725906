// Every GPU instruction and runtime call that the kernels use. The tests swap this one header for
// host twins (tests/cuda/twins), so all other files in this folder also run without a GPU.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#define FK_DEVICE __device__ __forceinline__
#define FK_KERNEL(threads, blocks_per_multiprocessor) \
  __global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
#define FK_UNROLL _Pragma("unroll")
#define FK_KEEP_LOOP _Pragma("unroll 1")

// Whether the architecture being compiled has `mma` and `copy_async`.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define FK_TENSOR_CORES 1
#else
#define FK_TENSOR_CORES 0
#endif

namespace fk::cuda {

FK_DEVICE int thread_index() { return threadIdx.x; }
FK_DEVICE int block_index() { return blockIdx.x; }
FK_DEVICE int block_count() { return gridDim.x; }

template <typename T>
FK_DEVICE T* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

FK_DEVICE void sync_block() { __syncthreads(); }

// A barrier that also says whether any thread of the block passed true.
FK_DEVICE bool any_in_block(bool vote) { return __syncthreads_or(vote); }

FK_DEVICE float shuffle_xor(float value, int lanes) {
  return __shfl_xor_sync(0xffffffffu, value, lanes);
}

template <typename T>
FK_DEVICE void atomic_add(T* address, T value) {
  atomicAdd(address, value);
}

FK_DEVICE void atomic_max(unsigned long long* address, unsigned long long value) {
  atomicMax(address, value);
}

// Rounds to the nearest float16, or to infinity past 65504. `first` takes the low 16 bits.
FK_DEVICE uint32_t pack_halves(float first, float second) {
  const __half2_raw pair = __floats2half2_rn(first, second);
  return pair.x | uint32_t{pair.y} << 16;
}

FK_DEVICE float unpack_half(uint32_t pair, int position) {
  return __half2float(__ushort_as_half(static_cast<unsigned short>(pair >> 16 * position)));
}

#if FK_TENSOR_CORES

// One warp: c (16 x 8, float32) += a (16 x 16, float16) * b (16 x 8, float16).
// With g = lane / 4 and t = lane % 4, half h of each register holds
//   a[i]: row g + 8 (i % 2), column 2 t + h + 8 (i / 2)      b_i: row 2 t + h + 8 i, column g
// and c[i] is row g + 8 (i / 2), column 2 t + i % 2.
FK_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Starts a copy of kBytes (4, 8 or 16; both addresses aligned to it) into shared memory. If not
// `present`, nothing is read and the target becomes zero.
template <int kBytes>
FK_DEVICE void copy_async(void* shared, const void* global, bool present = true) {
  const int valid_bytes = present ? kBytes : 0;
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(target), "l"(global), "r"(valid_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                 :
                 : "r"(target), "l"(global), "n"(kBytes), "r"(valid_bytes)
                 : "memory");
  }
}

// Closes a batch of this thread's copies. A batch may be empty.
FK_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all but this thread's newest kPending batches. Other threads also need a barrier.
template <int kPending>
FK_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

#endif

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("fairkernels: CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

template <typename Params>
void launch(void (*kernel)(Params), int64_t blocks, int threads, size_t shared_bytes, void* stream,
            Params params) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, "launch so many blocks");
  if (shared_bytes > 48 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shared_bytes)),
          "reserve shared memory");
  }
  void* arguments[] = {&params};
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), arguments,
                         shared_bytes, static_cast<cudaStream_t>(stream)),
        "launch a kernel");
}

inline void fill_zeros(void* address, size_t bytes, void* stream) {
  check(cudaMemsetAsync(address, 0, bytes, static_cast<cudaStream_t>(stream)), "clear memory");
}

// Asks about the code that will run, not the card: a new card may be running sm_75 PTX.
template <typename Params>
bool compiled_with_tensor_cores(void (*kernel)(Params)) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "find a kernel built for this GPU");
  return attributes.ptxVersion >= 80;
}

inline int multiprocessor_count() {
  int device = 0, count = 0;
  check(cudaGetDevice(&device), "find the current device");
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), "query the device");
  return count;
}

}  // namespace fk::cuda
