// The element-wise steps of the backward kernel, on one tile of features of a sub-group's samples.
//
// In first order the sub-group's tiles are different samples. In second order there are two, of the
// same samples: the values and their tangents along v. The same products then carry both forward,
// and their two adjoints back, and only these steps mix them.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/tile.h"

namespace tdnn::kernels::mlp {

template <class C, int kOrder>
struct ChainRule {
  using Column = typename C::Column;
  static_assert(kOrder == 1 || C::kTiles == 2);

  // Applies the activation f to z, and gives the derivatives that backward() takes.
  template <class F>
  static TDNN_DEVICE void forward(F f, Column& z, Column& derivatives) {
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      TDNN_UNROLL
      for (int m = 0; m < C::kTiles / kOrder; m++) {
        const Jet jet = f.at(z[m][i]);
        z[m][i] = jet.value;
        derivatives[m][i] = jet.slope;
        if constexpr (kOrder == 2) {
          derivatives[1][i] = jet.curvature * z[1][i];
          z[1][i] *= jet.slope;
        }
      }
    }
  }

  // Turns the gradients of the activations into those of z.
  static TDNN_DEVICE void backward(Column& g, const Column& derivatives) {
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      TDNN_UNROLL
      for (int m = 0; m < C::kTiles / kOrder; m++) g[m][i] *= derivatives[m][i];
      if constexpr (kOrder == 2) {
        g[0][i] += g[1][i] * derivatives[1][i];
        g[1][i] *= derivatives[0][i];
      }
    }
  }
};

}  // namespace tdnn::kernels::mlp
