// A GPU on one host thread: each CUDA thread is a fiber, and blocks run one after another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// Set and read by the tests through ctypes.
extern "C" int twin_architecture;
extern "C" int twin_votes_carried;  // calls of any_in_block that returned true

namespace twin {

constexpr int kLanes = 32;

// Aborts with the message, as a GPU would trap or hang.
void require(bool condition, const char* message);
void require_current(void* stream);

void run_grid(const std::function<void()>& kernel, int64_t blocks, int threads, size_t shared_bytes,
              void* stream);

int thread_index();
int block_index();
int block_count();
void* shared_memory();
bool any_in_block(bool vote);

// Parks the lane until its whole warp is here, then runs `instruction` once on all the operands.
using WarpInstruction = void (*)(void* const (&operands)[kLanes]);
void join_warp(WarpInstruction instruction, void* operand);

float shuffle_xor(float value, int lanes);
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
uint32_t pack_halves(float first, float second);
float unpack_half(uint32_t pair, int position);

struct Copy {
  void* target;
  int bytes;
  unsigned char data[16];
};

void start_copy(const Copy& copy);
void commit_copies();
void wait_copies(int pending);

}  // namespace twin
