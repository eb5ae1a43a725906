// Lends torch's thread pool to the CPU kernels.
#pragma once

#include "cpu/dispatch.h"
#include "torch/checks.h"

namespace fk::glue {

inline cpu::Threads torch_threads() {
  return {int(torch::stable::get_num_threads()),
          [](int workers, void (*task)(int, const void*), const void* context) {
            torch::stable::parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
              for (int64_t worker = begin; worker < end; ++worker) task(int(worker), context);
            });
          }};
}

}  // namespace fk::glue
