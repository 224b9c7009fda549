// The backward pass, of first or second order. It recomputes the activations from x, which costs
// less than reading them from device memory would, and then goes back through the layers. A "delta"
// is the gradient of a layer's result before the activation.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/chain_rule.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/saved_activations.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/weight_gradients.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/weights.h"
#include "tiny_dpcpp_nn/kernels/mlp/scaling.h"
#include "tiny_dpcpp_nn/kernels/mlp/source.h"

namespace tdnn::kernels::mlp {

// Local memory holds the resident weights, the buffers, the collected dx, the deltas' slot, the
// activations' slots and the kept input.
template <class C, int kOrder, class Source = RowSource>
class Backward {
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  using Tiles = typename C::Tiles;
  using Hidden = typename C::Hidden;
  using Rule = ChainRule<C, kOrder>;
  using Column = typename Rule::Column;
  static constexpr int kTiles = C::kTiles, kHidden = C::kHiddenTiles, kRows = Unit::kRows;
  static constexpr int kSampleTiles = kTiles / kOrder;
  static constexpr bool kIsCrowded = Unit::kLanes == 8 && kHidden == 4;  // Arc A's registers
  static constexpr int kSamples = kSampleTiles * kRows;
  using Buffers = BackwardBuffers<C, kSamples>;
  using Weights = mlp::Weights<C, kSampleTiles, true>;
  using Gradients = WeightGradients<C, kSampleTiles>;
  static constexpr bool kKeptInput = C::kTiling.kept_input;
  // What stays in registers needs a constant index, so the loops over panels then unroll whole.
  static constexpr int kPanelUnroll =
      C::kIsFixed && (C::kTiling.held_panels || C::kTiling.carried) ? 64 : 1;

 public:
  using Args = BackwardArgs;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kTiling.min_groups;
  static constexpr int kLanes = Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    if (kOrder == 1 && args.attempt.is_needless()) return;
    typename Gradients::Held held{};
    typename SavedActivations<C>::Carried carried;
    Backward(args, C::Resolver::resolve(args.shape), local, held, carried).run();
  }

 private:
  TDNN_DEVICE Backward(const Args& args, const BackwardShape& shape, char* local,
                       typename Gradients::Held& held,
                       typename SavedActivations<C>::Carried& carried)
      : args_(args),
        shape_(shape),
        scales_(find_scales<Unit, kOrder>(shape, args)),
        unscale_(1 / scales_.dy / scales_.v),
        buffers_(opened_buffers(args, shape, local)),
        weights_(shape.layers, args.pass, local),
        deltas_{buffers_.end() + own_collected_bytes(shape)},
        saved_(carried, deltas_.data + Slot<C>::kBytes, args.stash, shape.layers.n_hidden,
               shape.stashes_derivatives()),
        gradients_(held, shape.layers, args) {}

  // The first rows arrive while the weights are packed.
  static TDNN_DEVICE Buffers opened_buffers(const Args& args, const BackwardShape& shape,
                                            char* local) {
    Buffers buffers(shape, local + Weights::local_bytes(shape.layers));
    const Index first = args.pass.first_row + Index(arch::group()) * C::kSubGroups * kSamples;
    buffers.request_input(Source::own_input(args.pass), first, args.pass.end_row);
    buffers.request_dy(args.dy, first, args.pass.end_row);
    return buffers;
  }

  static TDNN_DEVICE int own_collected_bytes(const BackwardShape& shape) {
    constexpr Tiling kTiling = C::kTiling;
    return C::kIsFixed ? kTiling.own_collected_bytes(shape) : 0;
  }

  // Arc A would spill with ragged rows, or if no loop were left.
  TDNN_DEVICE bool peels() const {
    if (kLanes == 32 || kHidden > 4 || Unit::kIsPlain || shape_.layers.bias) return false;
    return kLanes == 16 || ((shape_.x & kWholeTiles) && shape_.layers.in_tiles(0) > 2);
  }
  // Streamed weights and the stash push each other out of a core's cache, so both are fetched
  // ahead, where there are registers for their addresses.
  TDNN_DEVICE bool prefetches_layers() const {
    if (kLanes == 16 && kHidden > 4) return false;
    if (shape_.layers.bias && (kIsCrowded || (kLanes == 16 && kHidden * kOrder > 4))) return false;
    return C::kPrefetch && !C::kIsFixed && !C::kResident;
  }

  TDNN_DEVICE void run() {
    if (arch::group() == 0 && arch::thread() == 0) *args_.unscale = unscale_;
    const Index step = Index(arch::n_groups()) * C::kSubGroups * kSamples;
    Index first = args_.pass.first_row + Index(arch::group()) * C::kSubGroups * kSamples;
    for (; first < args_.pass.end_row; first += step) {
      row_ = first + arch::sub_group() * kSamples;
      if (C::kPrefetch && !shape_.buffered_dy)
        outputs(args_.dy, shape_.dy).template prefetch<kSamples>(row_);
      buffers_.receive(first, args_.pass.end_row);
      recompute();
      buffers_.request_input(Source::own_input(args_.pass), first + step, args_.pass.end_row);

      Hidden deltas;
      output_layer(deltas);
      buffers_.request_dy(args_.dy, first + step, args_.pass.end_row);
      TDNN_UNROLL_BY(kPanelUnroll)
      for (int layer = shape_.layers.n_hidden - 1; layer > 0; layer--) hidden_layer(deltas, layer);
      if constexpr (C::kPrefetch) {
        Source::template prefetch<kSamples>(args_.pass, inputs(args_.pass.x, shape_.x), row_ + step,
                                            buffers_.input(0));
      }
      input_layer(deltas);
      gradients_.next_samples();
    }
    if (shape_.dparams) gradients_.finish(args_.slabs_are_set);
  }

  TDNN_DEVICE void recompute() {
    Hidden a;
    if (prefetches_layers()) weights_.prefetch(1, false);
    weights_.first_layer(
        [&](int m, int tile) TDNN_INLINE {
          const Tile values = input(m, tile, buffers_.input(m));
          if constexpr (kKeptInput) input_slot().store(m, tile, values);
          return values;
        },
        [&](int t, Column& z) TDNN_INLINE { activate(a[t], z, 1, t); }, peels());
    TDNN_UNROLL_BY(SavedActivations<C>::kCarried ? kPanelUnroll : C::kLayerUnroll)
    for (int layer = 1; layer < shape_.layers.n_hidden; layer++) {
      if (prefetches_layers()) weights_.prefetch(layer + 1, layer + 1 == shape_.layers.n_hidden);
      weights_.later_layer(layer, 0, a,
                           [&](int t, Column& z) TDNN_INLINE { activate(a[t], z, layer + 1, t); });
    }
    if constexpr (SavedActivations<C>::kKept) arch::sync_sub_group();
  }

  TDNN_DEVICE void activate(Tiles& a, Column& z, int layer, int t) const {
    with_activation(shape_.activation, [&](auto f) TDNN_INLINE {
      using F = decltype(f);
      if constexpr (kOrder == 1 && F::kIsRelu) {
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++) a[m] = pack_activated<C>(f, z[m]);
      } else {
        Column derivatives;
        Rule::forward(f, z, derivatives);
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++) {
          a[m] = pack_tile<C>(z[m]);
          saved_.set_derivatives(layer, m, t, pack_tile<C>(derivatives[m]));
        }
      }
    });
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) saved_.set_activations(layer, m, t, a[m]);
  }

  // Leaves the deltas of the layer before.
  TDNN_DEVICE void output_layer(Hidden& hidden_deltas) {
    const int layer = shape_.layers.n_hidden, n_tiles = tiles_of(shape_.layers.n_outputs);
    if (!SavedActivations<C>::kKept && shape_.dparams) saved_.slot(layer).store(fetch(layer));
    if constexpr (SavedActivations<C>::kCarried) arch::sync_sub_group();
    constexpr int kPasses = C::kTiling.output_passes;
    constexpr bool kMayHalve = kIsCrowded && kPasses == 1;  // to free registers for the outputs
    if (kMayHalve && (shape_.needs_outputs() || shape_.layers.bias)) {
      if constexpr (kMayHalve) output_passes<kHidden / 2>(hidden_deltas);
    } else {
      output_passes<kHidden / kPasses>(hidden_deltas);
    }
    add_output_panel(shape_.layers.chunks(n_tiles) - 1);
  }

  template <int kPassTiles>
  TDNN_DEVICE void output_passes(Hidden& hidden_deltas) {
    TDNN_UNROLL
    for (int first = 0; first < kHidden; first += kPassTiles)
      output_pass<kPassTiles>(hidden_deltas, first);
  }

  // Gives the deltas from the tile `first` on. The first pass also puts the output's in their slot.
  template <int kPassTiles>
  TDNN_DEVICE void output_pass(Hidden& hidden_deltas, int first) {
    const int layer = shape_.layers.n_hidden, n_tiles = tiles_of(shape_.layers.n_outputs);
    Column g[kPassTiles]{};
    TDNN_UNROLL_BY(kPanelUnroll)
    for (int chunk = 0; chunk < shape_.layers.chunks(n_tiles); chunk++) {
      // The last chunk's panel is summed later, when `g` no longer fills the registers.
      if (first == 0 && chunk > 0) {
        add_output_panel(chunk - 1);
        sync();
      }
      TDNN_UNROLL_BY(C::kUnroll)
      for (int t = 0; t < kHidden; t++) {
        if (chunk * kHidden + t >= n_tiles) break;
        Tiles deltas;
        output_deltas(deltas, chunk * kHidden + t, first == 0);
        if (first == 0 && shape_.dparams) deltas_.store(t, deltas);
        weights_.add_transposed(g, layer, chunk * kHidden + t, first, deltas);
      }
      weights_.finish(g);
    }
    TDNN_UNROLL
    for (int t = first; t < first + kPassTiles; t++) {
      through_activation(hidden_deltas[t], g[t - first], layer, t);
    }
  }

  TDNN_DEVICE void add_output_panel(int chunk) {
    const int layer = shape_.layers.n_hidden;
    sync_stored();
    if (shape_.dparams) gradients_.add(layer, chunk, deltas_, saved_.slot(layer));
  }

  TDNN_DEVICE void output_deltas(Tiles& deltas, int tile, bool writes_ddy) const {
    constexpr bool kStreamed = C::kTiling.streamed_outputs;
    const bool needs_outputs = kOrder == 2 || shape_.needs_outputs();
    const int layer = shape_.layers.n_hidden;
    Column z;
    if constexpr (kStreamed) {  // before dy takes registers too
      const auto activations = [&](int m, int t)
                                   TDNN_INLINE { return saved_.activations(layer, m, t); };
      if (needs_outputs) weights_.streamed_tile(z, layer, tile, activations);
    }
    Column g{};
    TDNN_UNROLL
    for (int m = 0; m < kSampleTiles; m++) {
      const Rows<C> dy = outputs(args_.dy, shape_.dy);
      const PrefetchBuffer buffer = buffers_.dy(m);
      const float factor = shape_.dy & kScaled ? 1 : scales_.dy;
      g[m + kOrder - 1] = buffer.row_bytes ? dy.in(buffer).load_scaled(0, tile, factor)
                                           : dy.load_scaled(row_ + m * kRows, tile, factor);
    }
    if (kOrder == 2 && shape_.dy_first_order) {
      const Rows<C> first_order = outputs(args_.dy_first_order, shape_.dy_first_order);
      g[0] = scaled(first_order.load_scaled(row_, tile, scales_.dy), scales_.v);
    }
    if (needs_outputs) {
      Column derivatives;
      if constexpr (!kStreamed) weights_.later_tile(z, layer, tile, fetch(layer));
      with_activation(shape_.output_activation,
                      [&](auto f) TDNN_INLINE { Rule::forward(f, z, derivatives); });
      Rule::backward(g, derivatives);
      if (kOrder == 2 && shape_.ddy && writes_ddy) {
        outputs(args_.ddy, shape_.ddy).store(row_, tile, scaled(z[kOrder - 1], 1 / scales_.v));
      }
    }
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) deltas[m] = pack_tile<C>(g[m]);
  }

  TDNN_DEVICE void through_activation(Tiles& deltas, Column& g, int layer, int t) const {
    if (kOrder == 2 || shape_.stashes_derivatives()) {
      Column derivatives;
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) {
        derivatives[m] = unpack_tile<C>(saved_.derivatives(layer, m, t));
      }
      Rule::backward(g, derivatives);
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) deltas[m] = pack_tile<C>(g[m]);
    } else {
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) {
        deltas[m] = C::Unit::pack_where(from_slot(layer, m, t), g[m]);
      }
    }
  }

  // Replaces a layer's deltas with those of the layer before.
  TDNN_DEVICE void hidden_layer(Hidden& deltas, int layer) {
    if (prefetches_layers()) {
      weights_.prefetch(layer, true);
      if (layer > 1) saved_.prefetch(layer - 1);
    }
    Hidden a;
    if (shape_.dparams) {
      if constexpr (!SavedActivations<C>::kKept) a = fetch(layer);
      sync();
      deltas_.store(deltas);
      if constexpr (!SavedActivations<C>::kKept) saved_.slot(layer).store(a);
      sync_stored();
      if (!adds_late(layer)) gradients_.add(layer, 0, deltas_, saved_.slot(layer));
    }
    weights_.transposed_layer(layer, deltas, [&](int t, Column& g) TDNN_INLINE {
      // The biases' sums leave no room for that.
      if (C::kTiling.masks_from_registers && shape_.dparams && !shape_.stashes_derivatives() &&
          !shape_.layers.bias) {
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++) deltas[t][m] = Unit::pack_where(a[t][m], g[m]);
      } else {
        through_activation(deltas[t], g, layer, t);
      }
    });
    if (shape_.dparams && adds_late(layer)) gradients_.add(layer, 0, deltas_, saved_.slot(layer));
  }

  // Half of the sub-groups add a layer's gradient to the slab after its deltas have gone on, so
  // that one half multiplies while the other waits on memory.
  TDNN_DEVICE bool adds_late(int layer) const {
    return C::kTiling.staggered && !Patches<C>::is_held(shape_.layers.first_panel(layer)) &&
           arch::sub_group() >= C::kSubGroups / 2;
  }

  TDNN_DEVICE void input_layer(const Hidden& deltas) {
    if (prefetches_layers()) weights_.prefetch(0, false);
    if (shape_.dparams) {
      sync();
      deltas_.store(deltas);
    }
    // With sizes given at run time, the panels come last, when the deltas' registers are free. With
    // fixed ones they come first, so that a warp group's products overlap the input's gradient.
    if constexpr (!C::kIsFixed) input_gradient(deltas);
    if (shape_.dparams) input_panels();
    if constexpr (C::kIsFixed) input_gradient(deltas);
    sync();
  }

  TDNN_DEVICE void input_panels() {
    const int n_tiles = shape_.layers.in_tiles(0);
    TDNN_UNROLL_BY(kPanelUnroll)
    for (int chunk = 0; chunk < shape_.layers.chunks(n_tiles); chunk++) {
      const Slot<C> slot = kKeptInput ? input_slot().from(chunk * kHidden) : saved_.slot(1);
      if (chunk > 0) sync();
      TDNN_UNROLL_BY(C::kUnroll)
      for (int t = 0; t < kHidden; t++) {
        if (kKeptInput || chunk * kHidden + t >= n_tiles) break;
        Tiles values;
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++)
          values[m] = input(m, chunk * kHidden + t, buffers_.input_again(m));
        slot.store(t, values);
      }
      sync_stored();
      gradients_.add(0, chunk, deltas_, slot);
    }
  }

  TDNN_DEVICE void input_gradient(const Hidden& deltas) const {
    const int n_tiles = shape_.layers.in_tiles(0);
    char* const collected = own_collected_bytes(shape_) ? buffers_.end() : saved_.slot(1).data;
    typename Source::template Sink<C> sinks[kSampleTiles];
    TDNN_UNROLL_BY(C::kUnroll)
    for (int t = 0; (shape_.dx || shape_.dv) && t < n_tiles; t++) {
      Column g{};
      weights_.add_transposed_tile(g, 0, t, deltas);
      TDNN_UNROLL
      for (int m = 0; m < kSampleTiles; m++) {
        if (!shape_.dx) continue;
        if constexpr (C::kIsFixed) {
          if (shape_.dx & kMasked) g[m] = unpack_tile<C>(Unit::pack_where(input_again(m, t), g[m]));
        }
        sinks[m].store(args_.pass, inputs(args_.dx, shape_.dx).collecting(collected, m),
                       row_ + m * kRows, t, scaled(g[m], shape_.dx & kScaled ? 1 : unscale_),
                       buffers_.input_again(m));
      }
      if (kOrder == 2 && shape_.dv) {
        inputs(args_.dv, shape_.dv).store(row_, t, scaled(g[kOrder - 1], 1 / scales_.dy));
      }
    }
  }

  TDNN_DEVICE Tile input(int m, int tile, const PrefetchBuffer& buffer) const {
    if (kOrder == 2 && m == 1) {
      return pack_tile<C>(inputs(args_.v, shape_.v).load_scaled(row_, tile, scales_.v));
    }
    return Source::load(args_.pass, inputs(args_.pass.x, shape_.x), row_ + m * kRows, tile, buffer);
  }

  // Of an input that has one chunk, after its panel.
  TDNN_DEVICE Tile input_again(int m, int tile) const {
    if (!shape_.dparams) return input(m, tile, {});
    return (kKeptInput ? input_slot() : saved_.slot(1)).load(m, tile);
  }

  // A layer's activations once they are in its slot. Reading them there frees their registers.
  TDNN_DEVICE Tile from_slot(int layer, int m, int tile) const {
    if constexpr (SavedActivations<C>::kCarried) {
      if (shape_.dparams) return saved_.slot(layer).load(m, tile);
    }
    return saved_.activations(layer, m, tile);
  }

  TDNN_DEVICE Hidden fetch(int layer) const {
    Hidden a;
    TDNN_UNROLL
    for (int t = 0; t < kHidden; t++) {
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) a[t][m] = saved_.activations(layer, m, t);
    }
    return a;
  }

  TDNN_DEVICE Slot<C> input_slot() const {
    return {saved_.slot(shape_.layers.n_hidden + 1).data, shape_.layers.in_tiles(0)};
  }
  TDNN_DEVICE Rows<C> inputs(const Matrix& matrix, int access) const {
    return {matrix, access, shape_.layers.n_inputs, args_.pass.end_row};
  }
  TDNN_DEVICE Rows<C> outputs(const Matrix& matrix, int access) const {
    return {matrix, access, shape_.layers.n_outputs, args_.pass.end_row};
  }
  // Without weight gradients, no sub-group reads another's samples.
  TDNN_DEVICE void sync() const {
    if (shape_.dparams) {
      gradients_.sync();
    } else if constexpr (SavedActivations<C>::kKept) {
      arch::sync_sub_group();
    }
  }
  TDNN_DEVICE void sync_stored() const {
    if constexpr (C::kWarpGroups) Unit::publish();
    sync();
  }

  const Args& args_;
  const BackwardShape shape_;
  const Scales scales_;
  const float unscale_;
  Buffers buffers_;
  const Weights weights_;
  const Slot<C> deltas_;
  const SavedActivations<C> saved_;
  Gradients gradients_;
  Index row_ = 0;  // the sub-group's first sample
};

}  // namespace tdnn::kernels::mlp
