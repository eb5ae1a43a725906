// Schemas of the density ops, and their CPU kernels.
#include "cpu/density.h"

#include "torch/density_ops.h"
#include "torch/threads.h"

namespace fk::glue {
namespace {

void run_on_cpu(const DensityParams& p, const Tensor&) {
  for (int64_t cell = 0; p.ranks && cell < p.cells(); ++cell) {
    if (!p.valid_rank(p.ranks[cell])) {
      reject("ranks", "0 to " + std::to_string(p.factor_rows) + ", or -1 if factors are square",
             std::to_string(p.ranks[cell]) + " for cell " + std::to_string(cell));
    }
  }
  FK_DISPATCH(density)(p, torch_threads());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(fairkernels, m) {
  m.def(
      "gaussian_log_density(Tensor features, Tensor means, Tensor factors, Tensor log_norms, "
      "Tensor? ranks=None, Tensor? diagonals=None, Tensor? fast=None) -> Tensor");
  m.def(
      "fair_score(Tensor features, Tensor? probs, Tensor means, Tensor factors, Tensor log_norms, "
      "Tensor log_priors, Tensor? ranks=None, Tensor? diagonals=None, Tensor? fast=None, "
      "int domain=0) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(fairkernels, CPU, m) {
  m.impl("gaussian_log_density", TORCH_BOX(&gaussian_log_density<run_on_cpu>));
  m.impl("fair_score", TORCH_BOX(&fair_score<run_on_cpu>));
}

}  // namespace fk::glue
