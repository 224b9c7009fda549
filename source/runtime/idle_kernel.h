// The kernel of a dry run, which lets a plan be made and inspected with no GPU.
#pragma once

#include "gpu/device.h"

namespace tdnn::runtime {

class IdleKernel final : public gpu::Kernel {
 public:
  explicit IdleKernel(int groups_per_core) : groups_per_core_(groups_per_core) {}
  int groups_per_core() const override { return groups_per_core_; }
  void launch(Index, const void*, std::size_t, void*) const override {}

 private:
  int groups_per_core_;
};

}  // namespace tdnn::runtime
