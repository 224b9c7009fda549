// A network's packed weights, and the products of a sub-group's samples with them.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"
#include "tiny_dpcpp_nn/kernels/mlp/params.h"

namespace tdnn::kernels::mlp {

// The first kBiased of a sub-group's tiles get the biases. The others hold tangents.
template <class C, int kBiased = C::kTiles>
class Weights {
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  static constexpr int kTiles = C::kTiles, kHidden = C::kHiddenTiles;

 public:
  // The whole work-group must call this. Resident weights take Layers::packed_bytes() of `local`.
  TDNN_DEVICE Weights(const Layers& layers, const Pass& pass, char* local)
      : layers_(layers), packed_(C::kResident ? local : pass.packed) {
    if constexpr (C::kResident) {
      pack_params<typename C::Format, typename Unit::template Packing<true>, (C::kUnroll + 1) / 2>(
          layers, pass.params, local, arch::thread(), C::kThreads);
      arch::sync_group();
    }
  }

  // input(m, tile) gives a tile of the sub-group's m-th samples.
  template <class Input>
  TDNN_DEVICE void first_layer(typename C::HiddenSums& sums, Input input) const {
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      const Sums start = bias(0, out);
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) sums[m][out] = m < kBiased ? start : Sums{};
    }
    const int n_tiles = layers_.in_tiles(0);
    TDNN_UNROLL_BY(C::kUnroll)
    for (int in = 0; in < n_tiles; in++) {
      Tile x[kTiles];
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) x[m] = input(m, in);
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) {
        const auto weights = load(out * n_tiles + in);
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m][out], x[m], weights);
      }
    }
  }

  // One tile of the result of a layer after the first.
  template <class Input>
  TDNN_DEVICE void later_tile(Sums (&sums)[kTiles], int layer, int out, Input input) const {
    const Sums start = bias(layer, out);
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) sums[m] = m < kBiased ? start : Sums{};
    TDNN_UNROLL
    for (int in = 0; in < kHidden; in++) {
      const auto weights = load(later_block(layer, out, in));
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m], input(m, in), weights);
    }
  }

  TDNN_DEVICE void hidden_layer(typename C::HiddenSums& sums, int layer,
                                const typename C::Hidden& a) const {
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      Sums column[kTiles];
      later_tile(column, layer, out, [&](int m, int in) { return a[m][in]; });
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) sums[m][out] = column[m];
    }
  }

  // Adds one tile of a later layer's deltas, times its weights, to the gradient of its input.
  TDNN_DEVICE void add_transposed(typename C::HiddenSums& sums, int layer, int out,
                                  const Tile (&deltas)[kTiles]) const {
    TDNN_UNROLL
    for (int in = 0; in < kHidden; in++) {
      const auto weights = load_transposed(later_block(layer, out, in));
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m][in], deltas[m], weights);
    }
  }

  // One tile of the gradient of the input of a layer before the last.
  TDNN_DEVICE void transposed_tile(Sums (&sums)[kTiles], int layer, int in,
                                   const typename C::Hidden& deltas) const {
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) sums[m] = Sums{};
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      const auto weights =
          load_transposed(layer ? later_block(layer, out, in) : out * layers_.in_tiles(0) + in);
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m], deltas[m][out], weights);
    }
  }

 private:
  TDNN_DEVICE int later_block(int layer, int out, int in) const {
    return (layers_.in_tiles(0) + (layer - 1) * kHidden + out) * kHidden + in;
  }

  TDNN_DEVICE typename Unit::Weights load(int block) const {
    return Unit::template load_weights<C::kResident>(packed_ + block * kBlockBytes);
  }

  TDNN_DEVICE typename Unit::Weights load_transposed(int block) const {
    if constexpr (C::kResident) {
      return Unit::load_transposed(packed_ + block * kBlockBytes);
    } else {
      return Unit::template load_weights<false>(packed_ + layers_.packed_bytes() +
                                                block * kBlockBytes);
    }
  }

  TDNN_DEVICE Sums bias(int layer, int out) const {
    Sums sums{};
    if (layers_.bias) {
      const auto run = *reinterpret_cast<const Vec<float, Unit::kRun>*>(
          packed_ + layers_.n_blocks() * kBlockBytes + (layer * kHidden + out) * 64 +
          4 * Unit::column());
      TDNN_UNROLL
      for (int i = 0; i < C::kValues; i++) sums[i] = run[i % Unit::kRun];
    }
    return sums;
  }

  const Layers layers_;
  const char* const packed_;
};

}  // namespace tdnn::kernels::mlp
