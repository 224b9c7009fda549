// The taped kernels of Intel's policy. One of each serves every width.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/intel.h"
#include "tiny_dpcpp_nn/kernels/mlp/taped/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/taped/forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/taped/gradients.h"

namespace tdnn::kernels::mlp {

// `Narrow` is a plan of mlp/intel.h, which gives the usual shape.
template <class Unit, class Narrow>
struct IntelTapedPlan : Narrow {
  static constexpr Tiling kTiling = IntelTilings{Unit::kLanes, Unit::kIsPlain}.taped();

  template <class Shape>
  static TDNN_DEVICE Shape resolve(const Shape& given) {
    Shape shape = Specialized<16, Narrow>::resolve(given);
    shape.layers.hidden_tiles = given.layers.hidden_tiles;
    return shape;
  }
};

// Nothing depends on this Config's width.
template <class Unit, class Narrow>
using IntelTapedConfig =
    Config<Unit, 16, IntelTapedPlan<Unit, Narrow>, IntelTapedPlan<Unit, Narrow>>;

template <class Unit>
using IntelTapedForward = TapedForward<IntelTapedConfig<Unit, IntelForwardPlan<Unit, 16, false>>>;

template <class Unit, int kOrder>
using IntelTapedBackward =
    TapedBackward<IntelTapedConfig<Unit, IntelBackwardPlan<Unit, 16, kOrder>>, kOrder>;

template <class Unit>
struct IntelPanels {
  static constexpr PanelTiling kTiling = IntelTilings{Unit::kLanes, Unit::kIsPlain}.panels();
};

template <class Unit>
using IntelRecordGradients = RecordGradients<Unit, IntelPanels<Unit>>;

}  // namespace tdnn::kernels::mlp
