// A case's buffers on the device, and the calls that are timed.
#pragma once

#include "check.h"
#include "devices.h"

namespace benchmark {

std::unique_ptr<tdnn::Network> make_network(const Device& device, const Case& c);

struct MemoryNeed {
  std::size_t total = 0;
  std::size_t largest = 0;  // of one allocation
};

class Workload {
 public:
  // Allocates nothing yet, so that the need can be checked first.
  Workload(const Device& device, const tdnn::Network& network, const Case& c);

  MemoryNeed memory_need() const;
  void upload(const Data& data);
  // Queues one iteration.
  void launch() const;
  // The worst relative error, among rows from all over the batch and the weights' gradient.
  double error(const Results& expected) const;

 private:
  std::size_t matrix_bytes() const;
  std::size_t workspace_bytes() const;
  // Memory of `size` bytes, filled with repeats of `pattern`.
  void* allocate(std::size_t size, const Bytes& pattern);
  Values download(const void* data, DType dtype, Index first, Index count) const;

  const Device& device_;
  const tdnn::Network& network_;
  Case case_;
  tdnn::Forward forward_;
  tdnn::NetworkBackward backward_;
  tdnn::Context context_;
  std::vector<std::shared_ptr<void>> allocations_;
};

}  // namespace benchmark
