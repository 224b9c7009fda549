// gpu::Device on CUDA.
#pragma once

#include "gpu/device.h"
#include "tiny_dpcpp_nn/cuda.h"

namespace tdnn::cuda {

// Devices are shared and last as long as the process, since a captured graph may replay a kernel
// after its back end is gone.
std::shared_ptr<gpu::Device> open_device(const CudaOptions& options);

}  // namespace tdnn::cuda
