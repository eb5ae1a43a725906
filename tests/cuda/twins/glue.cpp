// The real CUDA glue, registered in place of the CPU kernels, over twins of torch's CUDA calls.
#include "machine.h"
#include "torch/density_ops.h"
#include "torch/rates_ops.h"

#define CUDA CPU
#include "torch/cuda.cpp"

namespace {
int current_stream, open_guards;
}

AOTITorchError aoti_torch_get_current_cuda_stream(int32_t, void** stream) {
  *stream = &current_stream;
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_create_cuda_guard(int32_t, CUDAGuardHandle* guard) {
  ++open_guards;
  *guard = nullptr;
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_delete_cuda_guard(CUDAGuardHandle) {
  --open_guards;
  return AOTI_TORCH_SUCCESS;
}

void twin::require_current(void* stream) {
  require(stream == &current_stream, "work was queued on a stream other than the current one");
  require(open_guards == 1, "work was queued outside a device guard");
}
