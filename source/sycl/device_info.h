// Chooses the kernel variant for a SYCL device, and the limits that launches are planned with.
#pragma once

#include "gpu/device.h"
#include "sycl/launcher/launcher.h"

namespace tdnn::sycl {

// `wanted` names a variant, or is empty for the best. Throws Unavailable if it cannot run.
gpu::DeviceInfo device_info(const launcher::DeviceFacts& facts, const std::string& wanted);

}  // namespace tdnn::sycl
