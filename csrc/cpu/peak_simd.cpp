#include "cpu/peak.h"
#include "cpu/simd.h"

namespace fk::cpu::FK_ISA {

double spin_multiply_adds(int64_t steps) {
  using V = Vec<float>;
  constexpr int kChains = kVectorBytes == 64 ? 24 : 12;  // enough to hide the latency
  volatile float opaque = 0.5f;
  const V half = splat<V>(opaque);
  V chains[kChains];
  for (V& chain : chains) chain = splat<V>(opaque);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (V& chain : chains) chain = mul_add(chain, half, half);
  }
  V total{};
#pragma GCC unroll 24
  for (V chain : chains) total += chain;
  for (int lane = 0; lane < kLanes<float>; ++lane) opaque = total[lane];
  return 2.0 * kLanes<float> * kChains * double(steps);
}

}  // namespace fk::cpu::FK_ISA
