// Devices that stand for another one, and share its kernels.
#pragma once

#include "gpu/device.h"

namespace tdnn::gpu {

// Plans by this, as a rule for the sake of other choices.
std::shared_ptr<Device> with_info(std::shared_ptr<Device> device, const DeviceInfo& info);

struct Launch {
  std::shared_ptr<Device> device;
  KernelName name;
  KernelShape shape;
  Index n_groups;
  std::string args;
};

// Plans alike, but only tells what it would launch: it compiles nothing and touches no memory. It
// takes a core to run one work-group of any kernel.
std::shared_ptr<Device> listing(std::shared_ptr<Device> device,
                                std::function<void(Launch)> observer);

}  // namespace tdnn::gpu
