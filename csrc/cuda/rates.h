// The CUDA rates kernels, as the glue sees them. They queue work on `stream` and return at once.
#pragma once

#include "common/rates.h"

namespace fk::cuda {

inline int64_t repeatable_scratch_size(const RatesParams& params) {
  return 4 * int64_t{params.slots()};
}

// Given `repeatable_scratch`, takes three passes and gives the same bits in any order of the rows.
void rates(const RatesParams& params, double* repeatable_scratch, void* stream);

void rates_backward(const RatesParams& params, void* stream);

}  // namespace fk::cuda
