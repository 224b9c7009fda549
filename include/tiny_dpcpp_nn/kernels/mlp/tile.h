// Conversions between a tile's sums and its 16-bit form.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/activation.h"
#include "tiny_dpcpp_nn/kernels/mlp/config.h"

namespace tdnn::kernels::mlp {

template <class C>
TDNN_DEVICE typename C::Tile pack_tile(const typename C::Sums& sums) {
  typename C::Tile tile;
  TDNN_UNROLL
  for (int i = 0; i < C::kValues / 2; i++) {
    tile[i] = arch::pack(typename C::Format{}, sums[2 * i], sums[2 * i + 1]);
  }
  return tile;
}

template <class C>
TDNN_DEVICE typename C::Sums unpack_tile(const typename C::Tile& tile) {
  typename C::Sums sums;
  TDNN_UNROLL
  for (int i = 0; i < C::kValues / 2; i++) {
    const Vec<float, 2> pair = arch::unpack(typename C::Format{}, tile[i]);
    sums[2 * i] = pair[0];
    sums[2 * i + 1] = pair[1];
  }
  return sums;
}

template <int N>
TDNN_DEVICE Vec<float, N> scaled(Vec<float, N> values, float factor) {
  TDNN_UNROLL
  for (int i = 0; i < N; i++) values[i] *= factor;
  return values;
}

template <class F, int N>
TDNN_DEVICE Vec<float, N> activated(F f, Vec<float, N> values) {
  TDNN_UNROLL
  for (int i = 0; i < N; i++) values[i] = f.at(values[i]).value;
  return values;
}

template <class C, class F>
TDNN_DEVICE typename C::Tile pack_activated(F f, const typename C::Sums& sums) {
  if constexpr (F::kIsRelu) {
    typename C::Tile tile;
    TDNN_UNROLL
    for (int i = 0; i < C::kValues / 2; i++) {
      tile[i] = C::Unit::pack_relu(sums[2 * i], sums[2 * i + 1]);
    }
    return tile;
  } else {
    return pack_tile<C>(activated(f, sums));
  }
}

}  // namespace tdnn::kernels::mlp
