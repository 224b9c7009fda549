// The network kernels that are built ahead of time for Intel GPUs. They take sizes at run time.
// What would branch inside a layer, such as the activation, is a specialisation constant: with all
// ten activations in it, a kernel spills and takes a driver many times as long to compile.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/forward.h"

__attribute__((sycl_device)) int __spirv_SpecConstant(int id, int default_value);

namespace tdnn::kernels::mlp {

// kDefaults are the fields from kFirstConstant on, for a module that is not specialised.
template <int kWidth, int... kDefaults>
struct Specialized {
  template <class Shape>
  static TDNN_DEVICE Shape resolve(const Shape& given) {
    static_assert(sizeof(Shape) == (kFirstConstant + sizeof...(kDefaults)) * sizeof(int));
    auto fields = bit_cast<Array<int, sizeof(Shape) / sizeof(int)>>(given);
    set<0, kDefaults...>(fields.values + kFirstConstant);
    Shape shape = bit_cast<Shape>(fields);
    shape.layers.hidden_tiles = kWidth / 16;
    return shape;
  }

 private:
  template <int kId, int kDefault, int... kRest>
  static TDNN_DEVICE void set(int* fields) {
    fields[kId] = __spirv_SpecConstant(kId, kDefault);
    if constexpr (sizeof...(kRest) > 0) set<kId + 1, kRest...>(fields);
  }
};

// The defaults are a ReLU network with no bias, from float32 inputs to 16-bit outputs.
constexpr int kRelu = int(Activation::relu);
constexpr int kShorts = kPresent | kVectors | kWholeTiles, kFloats = kShorts | kFloat32;

template <class Unit, int kWidth, bool kResident>
struct IntelForwardPlan {
  static constexpr Tiling kTiling = intel_forward_tiling(Unit::kHasXmx, kWidth, kResident);
  static constexpr int kUnroll = 1;
};
template <class Unit, int kWidth, bool kResident>
using IntelForward = Forward<Config<Unit, kWidth, IntelForwardPlan<Unit, kWidth, kResident>,
                                    Specialized<kWidth, 0, kRelu, 0, kFloats, kShorts>>>;

template <class Unit, int kWidth, int kOrder>
struct IntelBackwardPlan {
  static constexpr Tiling kTiling = intel_backward_tiling(Unit::kHasXmx, kWidth, kOrder);
  static constexpr int kUnroll = 1;
};
template <class Unit, int kWidth, int kOrder>
using IntelBackward =
    Backward<Config<Unit, kWidth, IntelBackwardPlan<Unit, kWidth, kOrder>,
                    Specialized<kWidth, 0, kRelu, 0, kFloats, kShorts, kOrder == 2 ? kFloats : 0, 0,
                                kFloats, 0, 0, 1, kOrder == 2>>,
             kOrder>;

}  // namespace tdnn::kernels::mlp
