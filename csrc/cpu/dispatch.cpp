#include "cpu/dispatch.h"

#include <atomic>
#include <stdexcept>

namespace fk::cpu {
namespace {

#if defined(__x86_64__)
constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
#elif defined(__aarch64__)
constexpr const char* kNames[] = {"neon"};
#else
constexpr const char* kNames[] = {"baseline"};
#endif

std::atomic<int> active{runnable_isas() - 1};

}  // namespace

int runnable_isas() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 1;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? 3 : 2;
#else
  return 1;
#endif
}

bool has_avx512_vnni() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

const char* isa_name(int isa) { return kNames[isa]; }

int active_isa() { return active.load(std::memory_order_relaxed); }

void set_active_isa(int isa) {
  if (isa < 0 || isa >= runnable_isas()) throw std::invalid_argument("no such instruction set");
  active.store(isa, std::memory_order_relaxed);
}

}  // namespace fk::cpu
