// Choosing an instruction set at run time, and the threads that kernels borrow.
//
// Each *_simd.cpp file is compiled once per instruction set. It defines its entry points in
// fk::cpu::FK_ISA and keeps everything else in an unnamed namespace.
#pragma once

#include <cstdint>

#define FK_EXPORT __attribute__((visibility("default")))

#if defined(__x86_64__)
#define FK_DECLARE_PER_ISA(...) \
  namespace baseline {          \
  __VA_ARGS__;                  \
  }                             \
  namespace avx2 {              \
  __VA_ARGS__;                  \
  }                             \
  namespace avx512 {            \
  __VA_ARGS__;                  \
  }
#define FK_DISPATCH(name) \
  ::fk::cpu::pick(::fk::cpu::baseline::name, ::fk::cpu::avx2::name, ::fk::cpu::avx512::name)
#elif defined(__aarch64__)
#define FK_DECLARE_PER_ISA(...) \
  namespace neon {              \
  __VA_ARGS__;                  \
  }
#define FK_DISPATCH(name) ::fk::cpu::neon::name
#else
#define FK_DECLARE_PER_ISA(...) \
  namespace baseline {          \
  __VA_ARGS__;                  \
  }
#define FK_DISPATCH(name) ::fk::cpu::baseline::name
#endif

namespace fk::cpu {

// Instruction sets are numbered from the narrowest. This CPU runs the first runnable_isas().
FK_EXPORT int runnable_isas();
FK_EXPORT const char* isa_name(int isa);
FK_EXPORT int active_isa();
FK_EXPORT void set_active_isa(int isa);
bool has_avx512_vnni();

template <class Function>
Function pick(Function baseline, Function avx2, Function avx512) {
  const Function choices[] = {baseline, avx2, avx512};
  return choices[active_isa()];
}

struct Threads {
  int count;
  // Calls task(worker, context) once for each worker below `workers`, perhaps one after another.
  void (*launch)(int workers, void (*task)(int, const void*), const void* context);

  template <class Task>
  void run(int workers, const Task& task) const {
    if (workers <= 1) return task(0);
    launch(
        workers, [](int worker, const void* self) { (*static_cast<const Task*>(self))(worker); },
        &task);
  }
};

// Hands out 0, 1, 2, ... so that a thread which is held up leaves its share to the others.
struct Tickets {
  int64_t issued = 0;
  [[gnu::always_inline]] int64_t take() { return __atomic_fetch_add(&issued, 1, __ATOMIC_RELAXED); }
};

}  // namespace fk::cpu
