// The SYCL back end. It opens a launcher library at run time, so callers need no SYCL compiler.
#pragma once

#include "tiny_dpcpp_nn/queue.h"

// The installed CMake package defines this as the path of its launcher.
#ifndef TDNN_SYCL_LAUNCHER
#define TDNN_SYCL_LAUNCHER ""
#endif

namespace tdnn {

struct SyclOptions {
  // The address of an in-order sycl::queue, whose device and context to use. A Queue keeps the
  // address, and a Backend does not.
  // Without one, the back end makes its own queue. A call with a null stream runs there, and waits.
  void* queue = nullptr;
  // Without a queue: use the CPU device, which emulates the matrix step, even if there is a GPU.
  bool cpu = false;
  // The path of a launcher, with the kernels beside it. The default is the installed package's,
  // or else the build folder's.
  std::string launcher = TDNN_SYCL_LAUNCHER;
  // The multiply-adds after which a launch is split; 0 for a limit that suits the device.
  double max_launch_work = 0;
};

// Both throw Unavailable if the back end cannot run.
std::unique_ptr<Backend> make_sycl_backend(const SyclOptions& options = {});
std::unique_ptr<Queue> make_sycl_queue(const SyclOptions& options = {});

}  // namespace tdnn
