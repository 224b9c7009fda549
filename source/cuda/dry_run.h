// A CUDA device that compiles kernels and launches nothing, to check them with no GPU.
#pragma once

#include <functional>

#include "gpu/device.h"

namespace tdnn::cuda {

struct KernelReport {
  std::string type;
  int n_threads;
  int local_bytes;
  int n_registers;
  int spill_bytes;  // stores and loads
  int stack_bytes;  // spills, and arrays that are indexed at run time
  int groups_per_core;
  std::string cubin;
};

// Plans as for an A100 (`architecture` 80), an RTX 3090 (86), an RTX 4090 (89) or an H100 (90).
// `report` is called for each kernel that is loaded.
std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& nvrtc, int architecture,
                                                 std::function<void(const KernelReport&)> report);

}  // namespace tdnn::cuda
