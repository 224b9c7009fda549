// A stream and memory for C++ programs that have neither of their own. cuda.h and sycl.h make one.
#pragma once

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn {

class Queue {
 public:
  virtual ~Queue() = default;
  // A back end on this queue's device.
  virtual std::unique_ptr<Backend> backend() const = 0;
  // For Context::stream.
  virtual void* stream() const = 0;
  // Device memory, aligned to 64. Throws std::runtime_error if there is not enough.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  // Between host and device memory in any direction, after the work queued so far. Waits.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
  // The device's total memory where the driver does not tell how much is free.
  virtual std::size_t free_bytes() const = 0;
  virtual std::size_t max_allocation_bytes() const = 0;
};

}  // namespace tdnn
