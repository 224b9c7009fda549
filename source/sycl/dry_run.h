// A SYCL device that launches nothing, and tells what a model would launch on an Intel GPU.
#pragma once

#include <functional>

#include "gpu/device.h"

namespace tdnn::sycl {

struct ObservedLaunch {
  gpu::KernelName name;
  gpu::KernelShape shape;
  Index n_groups;
  std::string args;
};
using LaunchObserver = std::function<void(ObservedLaunch)>;

// Plans as for an Arc A770 (`variant` xmx8), an Arc B580 (xmx16) or a Meteor Lake (plain).
std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& variant,
                                                 LaunchObserver observer);

}  // namespace tdnn::sycl
