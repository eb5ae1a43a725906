#pragma once

#include "common/density.h"
#include "cpu/dispatch.h"

namespace fk::cpu {

// Writes the cells' log-densities or the two score terms. Every rank must be valid.
FK_DECLARE_PER_ISA(void density(const DensityParams& params, const Threads& threads))

// Incoming gradients, of any floating type, and contiguous outgoing ones of the arithmetic's type.
struct DensityGradients {
  MatrixView of_cells;                // (rows, cells); no data: differentiate the score
  MatrixView of_log_density, of_gap;  // (rows, 1)
  void* features;                     // (rows, dims); null if not wanted
  void* probs;                        // (rows, classes), for the score
};

FK_DECLARE_PER_ISA(void density_backward(const DensityParams& params,
                                         const DensityGradients& gradients, const Threads& threads))

}  // namespace fk::cpu
