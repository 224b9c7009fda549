// gpu::Device on SYCL.
#pragma once

#include "gpu/device.h"
#include "sycl/session.h"

namespace tdnn::sycl {

std::shared_ptr<gpu::Device> make_device(std::shared_ptr<const Session> session,
                                         const SyclOptions& options);

}  // namespace tdnn::sycl
