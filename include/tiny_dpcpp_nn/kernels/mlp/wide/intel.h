// The wide kernels of Intel's policy. One of each serves every width.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/intel.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/gradients.h"

namespace tdnn::kernels::mlp {

// `Narrow` is a plan of mlp/narrow/intel.h, which gives the usual shape.
template <class Unit, class Narrow>
struct IntelWidePlan : Narrow {
  static constexpr Tiling kTiling = IntelTilings{Unit::kLanes, Unit::kIsPlain}.wide();

  template <class Shape>
  static TDNN_DEVICE Shape resolve(const Shape& given) {
    Shape shape = Specialized<16, Narrow>::resolve(given);
    shape.layers.hidden_tiles = given.layers.hidden_tiles;
    return shape;
  }
};

// Nothing depends on this Config's width.
template <class Unit, class Narrow>
using IntelWideConfig = Config<Unit, 16, IntelWidePlan<Unit, Narrow>, IntelWidePlan<Unit, Narrow>>;

template <class Unit>
using IntelWideForward = WideForward<IntelWideConfig<Unit, IntelForwardPlan<Unit, 16, false>>>;

template <class Unit, int kOrder>
using IntelWideBackward =
    WideBackward<IntelWideConfig<Unit, IntelBackwardPlan<Unit, 16, kOrder>>, kOrder>;

template <class Unit>
struct IntelPanels {
  static constexpr PanelTiling kTiling = IntelTilings{Unit::kLanes, Unit::kIsPlain}.panels();
};

template <class Unit>
using IntelRecordGradients = RecordGradients<Unit, IntelPanels<Unit>>;

}  // namespace tdnn::kernels::mlp
