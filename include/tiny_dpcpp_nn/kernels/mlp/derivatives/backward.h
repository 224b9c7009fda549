// The backward pass of forward.h. It computes each layer's products again and stashes them. On the
// way back they give both the layer's results, for the weights' gradient, and its derivatives.
//
// Local memory holds a panel of deltas, a panel of inputs, and the stash of the last layers.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/derivatives/forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/slot.h"

namespace tdnn::kernels::derivatives {

template <class C>
class Backward : Sweep<C> {
  using Base = Sweep<C>;
  using Unit = typename C::Unit;
  using Column = typename C::Column;
  using Slot = mlp::Slot<C>;
  using Base::args_, Base::direction_, Base::relay_, Base::row_, Base::scales_, Base::shape_;
  using Base::for_each_part;

 public:
  using Args = derivatives::Args;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kMinGroups, kLanes = Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const Shape shape = C::Resolver::resolve(args.shape);
    Relay<C> relay(Base::scratch(args), shape.passed_tiles(true));
    Backward(args, shape, relay, local).run();
  }

 private:
  TDNN_DEVICE Backward(const Args& args, const Shape& shape, Relay<C>& relay, char* local)
      : Base(args, shape, relay), local_(local), slab_is_set_(args.slabs_are_set) {}

  TDNN_DEVICE void run() {
    if (shape_.dparams && arch::group() == 0 && arch::thread() == 0) {
      *args_.unscale = scales_.of_gradient(0, -1);
    }
    this->for_each_pass([&]() TDNN_FORCED {
      this->hidden_layers([&](auto f, int layer, int tile, const Column& z)
                              TDNN_FORCED { keep(f, layer, tile, z); });
      output_deltas();
      is_dx_set_ = false;
      step_back(this->output_layer());
      TDNN_NO_UNROLL
      for (int index = shape_.layers.n_hidden - 1; index > 0; index--)
        step_back(this->hidden_layer(index));
      step_back(this->first_layer());
      slab_is_set_ = true;
    });
  }

  TDNN_DEVICE StoredTiles<C> stash(int layer) const {
    const int n_tiles = shape_.layers.hidden_tiles;
    const int kept = layer - (shape_.layers.n_hidden - shape_.kept_layers);
    // Only with a fixed shape: on Intel GPUs a pointer that may be local or global is slow.
    if (C::kHeld && shape_.kept_layers && kept >= 0) {
      return StoredTiles<C>::at(local_ + 2 * Slot::kBytes)
          .from((kept * kSubGroups + arch::sub_group()) * n_tiles);
    }
    return Base::scratch(args_).from((C::kHeld ? 0 : 2 * shape_.passed_tiles(true)) +
                                     layer * n_tiles);
  }

  template <class F>
  TDNN_DEVICE void keep(F f, int layer, int tile, const Column& z) const {
    for_each_part([&](int part) TDNN_FORCED {
      typename C::Sums sums = z[part];
      TDNN_UNROLL
      for (int i = 0; part == 0 && i < C::kValues; i++) sums[i] = reduced(f, sums[i]);
      stash(layer).set(tile, part, mlp::pack_tile<C>(sums));
    });
  }

  // The values' gradient counts with the first direction alone.
  TDNN_DEVICE void output_deltas() {
    const auto load = [&](int tile, Column& g) TDNN_FORCED {
      for_each_part([&](int part) TDNN_FORCED {
        if (!shape_.y[part] || (part == 0 && direction_ > 0)) return;
        g[part] = this->rows(args_.y, shape_.y, part, shape_.layers.n_outputs)
                      .load_scaled(row_, tile, scales_.of_gradient(part));
      });
    };
    const Layer layer = this->output_layer();
    if (shape_.output_activation == int(Activation::none)) {
      TDNN_UNROLL_BY(C::kUnroll)
      for (int tile = 0; tile < layer.n_output_tiles; tile++) {
        Column g{};
        load(tile, g);
        this->pass_on(tile, g);
      }
    } else {
      this->products(layer, [&](int tile, Column& z) TDNN_FORCED {
        Column g{};
        load(tile, g);
        mlp::with_activation(shape_.output_activation,
                             [&](auto f) TDNN_FORCED { pull_back<C>(f, z, g, shape_.order); });
        this->pass_on(tile, g);
      });
    }
    relay_.pass();
  }

  // Replaces a layer's deltas in the relay with those of the layer before.
  TDNN_DEVICE void step_back(const Layer& layer) {
    TDNN_UNROLL_BY(C::kUnroll)
    for (int first = 0; first < layer.n_hidden_tiles; first += kPanelTiles) {
      const int n_tiles = in_panel(layer.n_hidden_tiles - first);
      if (shape_.dparams) arch::sync_group();
      transposed_products(layer, first, n_tiles, [&](int t, Column& g) TDNN_FORCED {
        Column z{};
        for_each_part([&](int part) TDNN_FORCED {
          z[part] = mlp::unpack_tile<C>(stash(layer.index - 1).get(first + t, part));
        });
        mlp::with_activation(shape_.activation, [&](auto f) TDNN_FORCED {
          pull_back<C>(f, z, g, shape_.order);
          activate<C>(f, z);
        });
        this->pass_on(first + t, g);
        store_input(t, [&](int part) TDNN_FORCED { return mlp::pack_tile<C>(z[part]); });
      });
      add_gradients(layer, first, n_tiles);
    }
    TDNN_NO_UNROLL
    for (int first = 0; first < layer.n_input_tiles; first += kPanelTiles) {
      const int n_tiles = in_panel(layer.n_input_tiles - first),
                column = layer.n_hidden_tiles + first;
      if (shape_.dx.values || shape_.dx.first || shape_.dx.second) {
        transposed_products(layer, column, n_tiles,
                            [&](int t, Column& g) TDNN_FORCED { add_to_dx(first + t, g); });
      }
      if (shape_.dparams) arch::sync_group();
      TDNN_NO_UNROLL
      for (int t = 0; t < n_tiles; t++) {
        store_input(t, [&](int part) TDNN_FORCED { return this->input(first + t, part); });
      }
      add_gradients(layer, column, n_tiles);
    }
    is_dx_set_ |= layer.n_input_tiles > 0;
    relay_.pass();
  }

  static TDNN_DEVICE int in_panel(int n_tiles) {
    return n_tiles < kPanelTiles ? n_tiles : kPanelTiles;
  }

  // Calls use(t, g) with the gradient of what the layer's tile of columns first + t multiplies.
  template <class Use>
  TDNN_DEVICE void transposed_products(const Layer& layer, int first, int n_tiles, Use use) const {
    TDNN_UNROLL_BY(C::kUnroll)
    for (int t = 0; t < n_tiles; t += C::kBlock) {
      typename Base::Block g{};
      TDNN_UNROLL_BY(C::kUnroll)
      for (int out = 0; out < layer.n_output_tiles; out++) {
        this->add(
            g, n_tiles - t, [&](int part) TDNN_FORCED { return relay_.get(out, part); },
            [&](int j) TDNN_FORCED { return this->weights(true, layer, out, first + t + j); });
      }
      Base::for_each_in_block(n_tiles - t, [&](int j) TDNN_FORCED { use(t + j, g[j]); });
    }
  }

  // Every layer that reads the input has a term, and for the values so has every direction.
  TDNN_DEVICE void add_to_dx(int tile, const Column& g) const {
    for_each_part([&](int part) TDNN_FORCED {
      if (!shape_.dx[part]) return;
      const mlp::Rows<C> dx = this->rows(args_.dx, shape_.dx, part, shape_.layers.n_inputs);
      typename C::Sums sums = mlp::scaled(g[part], scales_.of_gradient(part, -1));
      if (is_dx_set_ || (part == 0 && direction_ > 0)) {
        const typename C::Sums earlier = dx.load(row_, tile, 0);
        TDNN_UNROLL
        for (int i = 0; i < C::kValues; i++) sums[i] += earlier[i];
      }
      // Where lanes share a row, one may store what another loads.
      if constexpr (Unit::kRows < kLanes) arch::sync_sub_group();
      dx.store(row_, tile, sums);
      if constexpr (Unit::kRows < kLanes) arch::sync_sub_group();
    });
  }

  TDNN_DEVICE Slot deltas() const { return {local_}; }
  TDNN_DEVICE Slot inputs() const { return {local_ + Slot::kBytes}; }

  template <class Get>
  TDNN_DEVICE void store_input(int t, Get get) const {
    if (!shape_.dparams) return;
    for_each_part([&](int part) TDNN_FORCED { inputs().store(part, t, get(part)); });
  }

  // For the inputs in their slot, which are the layer's tiles of columns from `first` on.
  TDNN_DEVICE void add_gradients(const Layer& layer, int first, int n_tiles) const {
    if (!shape_.dparams) return;
    TDNN_UNROLL_BY(C::kUnroll)
    for (int first_out = 0; first_out < layer.n_output_tiles; first_out += kPanelTiles) {
      const int n_outs = in_panel(layer.n_output_tiles - first_out);
      if (first_out > 0) arch::sync_group();
      TDNN_UNROLL_BY(C::kUnroll)
      for (int t = 0; t < n_outs; t++) {
        for_each_part([&](int part) TDNN_FORCED {
          deltas().store(part, t, relay_.get(first_out + t, part));
        });
      }
      arch::sync_group();
      const int out = arch::sub_group() % kPanelTiles;
      if (out < n_outs) add_row(layer, first_out, out, first, n_tiles);
    }
  }

  // Two sub-groups share a row of the panel's blocks. The second also sums the biases.
  TDNN_DEVICE void add_row(const Layer& layer, int first_out, int out, int first,
                           int n_tiles) const {
    constexpr int kShares = kSubGroups / kPanelTiles, kEach = kPanelTiles / kShares;
    constexpr int kPartSteps = Slot::kSteps / kParts;
    const mlp::Layers& layers = shape_.layers;
    const int share = arch::sub_group() / kPanelTiles;
    float* const slab = args_.slabs + Index(arch::group()) * layers.slab_floats();
    if (share < n_tiles) {
      typename Unit::Gradient sums[kEach]{};
      TDNN_UNROLL_BY(C::kHeld > 1 ? kPartSteps : 1)
      for (int step = 0; step < (1 + shape_.order) * kPartSteps; step++) {
        const auto left = Unit::load_deltas(deltas().block(out, step));
        TDNN_UNROLL
        for (int j = 0; j < kEach; j++) {
          if (j * kShares >= n_tiles) continue;
          const int in = share + j * kShares < n_tiles ? share + j * kShares : share;
          Unit::multiply_outer(sums[j], left, Unit::load_inputs(inputs().block(in, step)));
        }
      }
      TDNN_UNROLL
      for (int j = 0; j < kEach; j++) {
        if (share + j * kShares >= n_tiles) continue;
        const int block = this->block_index(layer, first_out + out, first + share + j * kShares);
        Unit::write_gradient(slab + block * mlp::kBlockFloats, sums[j], slab_is_set_);
      }
    }
    if (!layers.bias || first > 0 || share != kShares - 1) return;
    typename Unit::Gradient sums{};
    TDNN_UNROLL_BY(C::kUnroll)
    for (int step = 0; step < kPartSteps; step++) {
      Unit::multiply_outer(sums, Unit::load_deltas(deltas().block(out, step)), Unit::ones());
    }
    const int block = layers.n_blocks() + layer.index * layers.hidden_tiles + first_out + out;
    Unit::write_gradient(slab + block * mlp::kBlockFloats, sums, slab_is_set_);
  }

  char* const local_;
  bool slab_is_set_;
  bool is_dx_set_ = false;
};

}  // namespace tdnn::kernels::derivatives
