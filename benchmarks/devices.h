// Opens the device that the flags ask for.
#pragma once

#include "options.h"
#include "tiny_dpcpp_nn/queue.h"

namespace benchmark {

struct Device {
  std::string backend_name;
  std::unique_ptr<tdnn::Queue> queue;
  std::unique_ptr<tdnn::Backend> backend;
  int n_threads = 1;
};

// Under "auto", the first that runs of CUDA, SYCL on a GPU and the CPU. It says what it passed
// over.
Device open_device(const Options& options);

}  // namespace benchmark
