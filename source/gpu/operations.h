// Launches operations.
#pragma once

#include <atomic>

#include "gpu/device.h"
#include "operations/operation.h"

namespace tdnn::gpu {

class OperationLauncher {
 public:
  explicit OperationLauncher(Device& device)
      : device_(device), kernels_(operation_types().size()) {}

  void run(const OperationCall& call, void* stream) const;

 private:
  const Kernel& kernel(const OperationType& type) const;

  Device& device_;
  mutable std::vector<std::atomic<const Kernel*>> kernels_;  // by type; null until first use
};

}  // namespace tdnn::gpu
