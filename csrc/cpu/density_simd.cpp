// The density kernels' entry points: they pick the arithmetic and the width of a strip.
#include "cpu/density.h"
#include "cpu/density_backward.h"
#include "cpu/density_forward.h"

namespace fk::cpu {
namespace {

template <class T, class Run>
void with_width(const DensityParams& p, const Run& run) {
  if (p.rows <= kWidth / 2 * kLanes<T>) return run.template operator()<T, 1>();
  run.template operator()<T, kWidth>();
}

template <class Run>
void specialise(const DensityParams& p, const Run& run) {
  p.dtype == DType::F64 ? with_width<double>(p, run) : with_width<float>(p, run);
}

}  // namespace

void FK_ISA::density(const DensityParams& params, const Threads& threads) {
  specialise(params, [&]<class T, int Width>() { forward<T, Width>(params, threads); });
}

void FK_ISA::density_backward(const DensityParams& params, const DensityGradients& gradients,
                              const Threads& threads) {
  specialise(params, [&]<class T, int Width>() { backward<T, Width>(params, gradients, threads); });
}

}  // namespace fk::cpu
