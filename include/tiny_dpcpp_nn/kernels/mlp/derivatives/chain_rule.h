// The element-wise steps on one tile of features. If a layer's products are z, u and w, its results
// and, from their gradients g0, g1 and g2, those of the products are:
//   f(z)               f' g0 + f'' u g1 + (f''' u^2 + f'' w) g2
//   f' u               f' g1 + 2 f'' u g2
//   f'' u^2 + f' w     f' g2
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/tile.h"

namespace tdnn::kernels::derivatives {

// Turns the products into the results.
template <class C, class F>
TDNN_DEVICE void activate(F f, typename C::Column& z) {
  TDNN_UNROLL
  for (int i = 0; i < C::kValues; i++) {
    const mlp::Jet jet = f.at(z[0][i]);
    const float u = z[1][i];
    z[0][i] = jet.value;
    z[1][i] = jet.slope * u;
    z[2][i] = jet.curvature * u * u + jet.slope * z[2][i];
  }
}

// Turns the results' gradients into those of the products z.
template <class C, class F>
TDNN_DEVICE void pull_back(F f, const typename C::Column& z, typename C::Column& g, int order) {
  TDNN_UNROLL
  for (int i = 0; i < C::kValues; i++) {
    const mlp::Jet jet = f.at(z[0][i]);
    const float u = z[1][i], bend = jet.curvature * u;
    g[0][i] = jet.slope * g[0][i] + bend * g[1][i];
    g[1][i] *= jet.slope;
    if (order == 1) continue;
    g[0][i] += (jet.third * u * u + jet.curvature * z[2][i]) * g[2][i];
    g[1][i] += 2 * bend * g[2][i];
    g[2][i] *= jet.slope;
  }
}

// An argument with the same activation that loses less when it is rounded to 16 bits.
template <class F>
TDNN_DEVICE float reduced(F, float z) {
  return z;
}
TDNN_DEVICE float reduced(mlp::Activate<Activation::sine> f, float z) {
  const float period = 6.28318531f / f.factor;
  return z - period * arch::floor(z * (1 / period) + 0.5f);
}

}  // namespace tdnn::kernels::derivatives
