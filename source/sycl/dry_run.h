// A SYCL device that launches nothing, and tells which kernels a model would use on an Intel GPU.
#pragma once

#include <functional>

#include "gpu/device.h"

namespace tdnn::sycl {

using KernelObserver = std::function<void(const std::string& type, int n_threads, int local_bytes,
                                          bool large_registers)>;

// Plans as for an Arc A770 (`variant` xmx8), an Arc B580 (xmx16) or a Meteor Lake (plain).
std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& variant,
                                                 KernelObserver observer);

}  // namespace tdnn::sycl
