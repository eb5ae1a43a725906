// The CUDA density kernels, as the glue sees them. Both calls need the tensors' device current.
#pragma once

#include "common/density.h"

namespace fk::cuda {

// Kernels index a factor's rows and columns, and the cells, with 32 bits.
inline constexpr int64_t kMaxExtent = int64_t{1} << 30;

int64_t density_scratch_bytes(const DensityParams& params);

// Queues the work on `stream` and returns at once. `scratch` is aligned to 16 bytes.
void density(const DensityParams& params, void* scratch, void* stream);

}  // namespace fk::cuda
