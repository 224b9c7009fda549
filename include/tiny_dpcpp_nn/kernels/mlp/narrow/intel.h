// The network kernels of Intel's policy, which are built ahead of time and take sizes at run time.
// What would branch inside a layer, such as the activation, is a specialisation constant: with all
// activations in it, a kernel spills and takes a driver many times as long to compile.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/constants.h"
#include "tiny_dpcpp_nn/kernels/encoding/specialized_source.h"
#include "tiny_dpcpp_nn/kernels/mlp/intel_tilings.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/forward.h"

namespace tdnn::kernels::mlp {

// Replaces a shape's fields with constants. A module that is not specialised
// has those of Plan::usual_shape().
template <int kWidth, class Plan>
struct Specialized {
  template <class Shape>
  static TDNN_DEVICE Shape resolve(const Shape& given) {
    using Fields = Array<int, sizeof(Shape) / sizeof(int)>;
    Fields fields = bit_cast<Fields>(given);
    set<0>(fields, bit_cast<Fields>(Plan::usual_shape()));
    Shape shape = bit_cast<Shape>(fields);
    shape.layers.hidden_tiles = kWidth / 16;
    return shape;
  }

 private:
  template <int kField, int kCount>
  static TDNN_DEVICE void set(Array<int, kCount>& fields, const Array<int, kCount>& usual) {
    const int constant = arch::constant<kField>(usual[kField]);
    if (kField >= kSizes || constant) fields[kField] = constant;
    if constexpr (kField + 1 < kCount) set<kField + 1>(fields, usual);
  }
};

// The usual network has ReLUs and no bias, and goes from float32 inputs to 16-bit outputs.
constexpr int kShorts = kPresent | kVectors | kWholeTiles, kFloats = kShorts | kFloat32;

template <class Unit, int kWidth, bool kResident>
struct IntelForwardPlan {
  static constexpr Tiling kTiling =
      IntelTilings{Unit::kLanes, Unit::kIsPlain, kWidth}.forward(kResident);
  static constexpr bool kIsFixed = false;
  static constexpr int kUnroll = 1;

  static TDNN_DEVICE ForwardShape usual_shape() {
    ForwardShape shape{};
    shape.activation = int(Activation::relu);
    shape.x = kFloats;
    shape.y = kShorts;
    return shape;
  }
};

template <class Unit, int kWidth, int kOrder, bool kIsLocal = false>
struct IntelBackwardPlan {
  static constexpr Tiling kTiling =
      IntelTilings{Unit::kLanes, Unit::kIsPlain, kWidth}.backward(kOrder, kIsLocal);
  static constexpr bool kIsFixed = false;
  static constexpr int kUnroll = 1;

  static TDNN_DEVICE BackwardShape usual_shape() {
    BackwardShape shape{};
    shape.activation = int(Activation::relu);
    shape.x = shape.dx = kFloats;
    shape.dy = kShorts;
    shape.v = kOrder == 2 ? kFloats : 0;
    shape.dparams = true;
    return shape;
  }
};

template <class Unit, int kWidth, class Plan>
using IntelConfig = Config<Unit, kWidth, Plan, Specialized<kWidth, Plan>>;

template <class Unit, int kWidth, bool kResident>
using IntelForward = Forward<IntelConfig<Unit, kWidth, IntelForwardPlan<Unit, kWidth, kResident>>,
                             SpecializedSource>;

template <class Unit, int kWidth, int kOrder, bool kIsLocal = false>
using IntelBackward = Backward<IntelConfig<typename Unit::ForBackward, kWidth,
                                           IntelBackwardPlan<Unit, kWidth, kOrder, kIsLocal>>,
                               kOrder>;

}  // namespace tdnn::kernels::mlp
