// The kernels of Intel's policy, which are built ahead of time. One serves every width, since no
// layer has to fit in registers.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/derivatives/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/intel.h"

namespace tdnn::kernels::derivatives {

struct Specialized {
  // That of a module that is not specialised: a Poisson problem.
  static TDNN_DEVICE Shape usual_shape() {
    constexpr int kFloats = mlp::kPresent | mlp::kFloat32;
    Shape shape{};
    shape.activation = int(Activation::tanh);
    shape.order = 2;
    shape.x.values = kFloats;
    shape.y = {kFloats, kFloats, kFloats};
    shape.dparams = true;
    return shape;
  }

  static TDNN_DEVICE Shape resolve(const Shape& given) {
    Shape shape = mlp::Specialized<16, Specialized>::resolve(given);
    shape.layers.hidden_tiles = given.layers.hidden_tiles;
    return shape;
  }
};

template <class Unit>
using IntelConfig = Config<Unit, Unit::kIsPlain ? 1 : 2, 0, 1, Specialized>;
template <class Unit>
using IntelForward = Forward<IntelConfig<Unit>>;
template <class Unit>
using IntelBackward = Backward<IntelConfig<Unit>>;

}  // namespace tdnn::kernels::derivatives
