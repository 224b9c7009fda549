// Chooses how the network kernels divide their work.
#pragma once

#include "gpu/network/layout.h"

namespace tdnn::gpu {

mlp::Tiling forward_tiling(const NetworkLayout& layout);
// The same sub-groups on a core, in fewer work-groups if each one's weights need that.
mlp::Tiling spread(const NetworkLayout& layout, mlp::Tiling forward);
mlp::Tiling backward_tiling(const NetworkLayout& layout, const mlp::BackwardShape& shape);

int forward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling);
Index backward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling);

}  // namespace tdnn::gpu
