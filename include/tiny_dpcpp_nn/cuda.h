// The CUDA back end. It opens the driver and NVRTC at run time, and needs no toolkit.
#pragma once

#include "tiny_dpcpp_nn/queue.h"

namespace tdnn {

struct CudaOptions {
  int device = 0;
  std::string nvrtc;  // the library's path or name; empty for the system's
};

// Both use the device's primary context, and throw Unavailable if the back end cannot run.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});
std::unique_ptr<Queue> make_cuda_queue(const CudaOptions& options = {});

}  // namespace tdnn
