// Chooses the kernel variant for a SYCL device, and the limits that launches are planned with.
#pragma once

#include "gpu/device.h"
#include "sycl/launcher/launcher.h"

namespace tdnn::sycl {

// Reads TINY_DPCPP_NN_SYCL_VARIANT. Throws Unavailable if the device cannot run the kernels.
gpu::DeviceInfo device_info(const launcher::DeviceFacts& facts);

}  // namespace tdnn::sycl
