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
  using Column = typename C::Column;
  using Tiles = typename C::Tiles;
  using Hidden = typename C::Hidden;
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

  // Each product hands its result to use(tile, column), one tile of features at a time, so that few
  // float32 sums are alive at once. input(m, tile) gives a tile of the sub-group's m-th samples.
  template <class Input, class Use>
  TDNN_DEVICE void first_layer(Input input, Use use) const {
    typename C::HiddenSums sums;
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) start(sums[out], 0, out);
    const int n_tiles = layers_.in_tiles(0);
    TDNN_UNROLL_BY(C::kUnroll)
    for (int in = 0; in < n_tiles; in++) {
      Tiles x;
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) x[m] = input(m, in);
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) add(sums[out], x, load(out * n_tiles + in));
    }
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) use(out, sums[out]);
  }

  // `a` is a copy, so `use` may overwrite the original.
  template <class Use>
  TDNN_DEVICE void hidden_layer(int layer, const Hidden a, Use use) const {
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      Column sums;
      later_tile(sums, layer, out, a);
      use(out, sums);
    }
  }

  // One tile of the result of a layer after the first.
  TDNN_DEVICE void later_tile(Column& sums, int layer, int out, const Hidden& a) const {
    start(sums, layer, out);
    TDNN_UNROLL
    for (int in = 0; in < kHidden; in++) add(sums, a[in], load(later_block(layer, out, in)));
  }

  // Adds one tile of a later layer's deltas, times its weights, to the gradient of its input.
  TDNN_DEVICE void add_transposed(typename C::HiddenSums& sums, int layer, int out,
                                  const Tiles& deltas) const {
    TDNN_UNROLL
    for (int in = 0; in < kHidden; in++) {
      add(sums[in], deltas, load_transposed(later_block(layer, out, in)));
    }
  }

  // The gradient of a hidden layer's input.
  template <class Use>
  TDNN_DEVICE void transposed_layer(int layer, const Hidden deltas, Use use) const {
    TDNN_UNROLL
    for (int in = 0; in < kHidden; in++) {
      Column sums{};
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) {
        add(sums, deltas[out], load_transposed(later_block(layer, out, in)));
      }
      use(in, sums);
    }
  }

  // Adds one tile of the gradient of the network's input.
  TDNN_DEVICE void add_input_gradient(Column& sums, int in, const Hidden& deltas) const {
    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      add(sums, deltas[out], load_transposed(out * layers_.in_tiles(0) + in));
    }
  }

 private:
  static TDNN_DEVICE void add(Column& sums, const Tiles& tiles,
                              const typename Unit::Weights& weights) {
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m], tiles[m], weights);
  }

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

  TDNN_DEVICE void start(Column& column, int layer, int out) const {
    Sums sums{};
    if (layers_.bias) {
      const auto run = *reinterpret_cast<const Vec<float, Unit::kRun>*>(
          packed_ + layers_.n_blocks() * kBlockBytes + (layer * kHidden + out) * 64 +
          4 * Unit::column());
      TDNN_UNROLL
      for (int i = 0; i < C::kValues; i++) sums[i] = run[i % Unit::kRun];
    }
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) column[m] = m < kBiased ? sums : Sums{};
  }

  const Layers layers_;
  const char* const packed_;
};

}  // namespace tdnn::kernels::mlp
