// What NVIDIA's policy offers to kernels that compute a network's input.
#pragma once

#include "gpu/network/layout.h"

namespace tdnn::gpu {

// The same sub-groups on a core, in fewer work-groups if each one's weights need that.
mlp::Tiling spread(const NetworkLayout& layout, mlp::Tiling forward);

}  // namespace tdnn::gpu
