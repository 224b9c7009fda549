// The network kernels that are built ahead of time for Intel GPUs. They take the shape at run time.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/forward.h"

namespace tdnn::kernels::mlp {

template <class Unit, int kWidth, bool kResident>
struct IntelForwardPlan {
  static constexpr Tiling kTiling = intel_forward_tiling(Unit::kHasXmx, kWidth, kResident);
  static constexpr int kUnroll = 1;
};
template <class Unit, int kWidth, bool kResident>
using IntelForward =
    Forward<Config<Unit, kWidth, IntelForwardPlan<Unit, kWidth, kResident>, Dynamic>>;

template <class Unit, int kWidth, int kOrder>
struct IntelBackwardPlan {
  static constexpr Tiling kTiling = intel_backward_tiling(Unit::kHasXmx, kWidth, kOrder);
  static constexpr int kUnroll = 1;
};
template <class Unit, int kWidth, int kOrder>
using IntelBackward =
    Backward<Config<Unit, kWidth, IntelBackwardPlan<Unit, kWidth, kOrder>, Dynamic>, kOrder>;

}  // namespace tdnn::kernels::mlp
