// The backward pass that goes with WideForward, of first or second order. It leaves every layer's
// operand and deltas in the records, in BackwardArgs::stash, for RecordGradients to sum.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/chain_rule.h"
#include "tiny_dpcpp_nn/kernels/mlp/scaling.h"
#include "tiny_dpcpp_nn/kernels/mlp/source.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/fold.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/operand.h"

namespace tdnn::kernels::mlp {

template <class C, int kOrder, class Source = RowSource>
class WideBackward {
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  using StripSums = typename Operand<C>::StripSums;
  using StripTiles = typename Operand<C>::StripTiles;
  using Folding = Fold<C, kOrder>;
  using Rule = ChainRule<Folding, kOrder>;
  using Column = typename Folding::Column;
  static constexpr int kSamples = Folding::kSamples;

 public:
  using Args = BackwardArgs;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kTiling.min_groups;
  static constexpr int kLanes = C::Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    typename Operand<C>::Registers registers{};
    WideBackward(args, C::Resolver::resolve(args.shape), local, registers).run();
  }

 private:
  TDNN_DEVICE WideBackward(const Args& args, const BackwardShape& shape, char* local,
                           typename Operand<C>::Registers& registers)
      : args_(args),
        shape_(shape),
        record_{shape.layers, true, shape.stashes_derivatives()},
        scales_(find_scales<typename C::Unit, kOrder>(shape, args)),
        unscale_(1 / scales_.dy / scales_.v),
        operand_(registers, StripLayout::backward(shape), args.pass.packed, local) {}

  TDNN_DEVICE void run() {
    const Pass& pass = args_.pass;
    const int n_hidden = shape_.layers.n_hidden, n_owners = arch::n_groups() * C::kSubGroups;
    if (arch::group() == 0 && arch::thread() == 0) *args_.unscale = unscale_;
    const Index first_set = Index(arch::group()) * C::kSubGroups;
    for (Index set = first_set; pass.first_row + set * kSamples < pass.end_row; set += n_owners) {
      row_ = pass.first_row + (set + arch::sub_group()) * kSamples;
      // With no weight gradients to come, one record serves again and again.
      operand_.start(args_.stash, (shape_.dparams ? set : first_set) + arch::sub_group(), record_);
      if constexpr (C::kPrefetch) outputs(args_.dy, shape_.dy).template prefetch<kSamples>(row_);
      read_input();
      hidden_layer(0);
      TDNN_NO_UNROLL
      for (int layer = 1; layer < n_hidden; layer++) hidden_layer(layer);
      output_deltas();
      transposed_layer(n_hidden);
      if constexpr (C::kPrefetch) {
        const Rows<C> x{pass.x, shape_.x, shape_.layers.n_inputs, pass.end_row};
        Source::template prefetch<kSamples>(pass, x, row_ + n_owners * kSamples);
      }
      TDNN_NO_UNROLL
      for (int layer = n_hidden - 1; layer > 0; layer--) transposed_layer(layer);
      if (shape_.dx || shape_.dv) input_gradient();
    }
    operand_.finish();
  }

  TDNN_DEVICE void read_input() {
    const int n_tiles = shape_.layers.in_tiles(0);
    const auto make = [&](int first, StripTiles& tiles) TDNN_INLINE {
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) {
        if (first + i >= n_tiles) continue;
        tiles[i] = Source::load(args_.pass, inputs(args_.pass.x, shape_.x), row_, first + i);
        if constexpr (kOrder == 2) {
          const Column both{unpack_tile<C>(tiles[i]),
                            inputs(args_.v, shape_.v).load_scaled(row_, first + i, scales_.v)};
          tiles[i] = folded(both);
        }
      }
    };
    operand_.replace(n_tiles, record_.operand(0), shape_.dparams || shape_.layers.skips, make);
  }

  // The way back needs only to know which ReLUs were active, and reading their values for that
  // would add half to the traffic. So on tensor cores a layer leaves one tile with a bit for each
  // value, in the place where its deltas will later go.
  TDNN_DEVICE bool has_bits() const { return C::kIsFixed && !record_.has_derivatives; }
  static constexpr unsigned kPairOfBits = 0x10001;

  TDNN_DEVICE void hidden_layer(int layer) {
    Tile bits{};
    const auto make = [&](int first, StripTiles& tiles) TDNN_INLINE {
      StripSums z;
      apply(z, layer, first);
      with_activation(shape_.activation, [&](auto f) TDNN_INLINE {
        TDNN_UNROLL
        for (int i = 0; i < kStripTiles; i++) {
          if constexpr (kOrder == 1 && decltype(f)::kIsRelu) {
            tiles[i] = pack_activated<C>(f, z[i]);
          } else {
            Column values, derivatives;
            Folding::unfold(values, z[i]);
            Rule::forward(f, values, derivatives);
            tiles[i] = folded(values);
            operand_.save(record_.derivatives(layer + 1) + first + i, folded(derivatives));
          }
        }
      });
      if constexpr (C::kIsFixed) {
        TDNN_UNROLL
        for (int i = 0; i < 16; i++) {
          bits[first / kStripTiles] |= C::Unit::where_nonzero(tiles[i / 4][i % 4]) & kPairOfBits
                                                                                         << i;
        }
      }
    };
    operand_.replace(shape_.layers.hidden_tiles, record_.operand(layer + 1), shape_.dparams, make);
    if (has_bits()) operand_.save(record_.deltas(layer), bits);
  }

  TDNN_DEVICE void output_deltas() {
    const int layer = shape_.layers.n_hidden, n_tiles = tiles_of(shape_.layers.n_outputs);
    const auto make = [&](int first, StripTiles& tiles) TDNN_INLINE {
      StripSums z{};
      if (shape_.needs_outputs()) apply(z, layer, first);
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) {
        if (first + i >= n_tiles) continue;
        Column values, g;
        Folding::unfold(values, z[i]);
        upstream(g, values, first + i);
        tiles[i] = folded(g);
      }
    };
    operand_.replace(n_tiles, record_.deltas(layer), shape_.dparams, make);
  }

  // The deltas of one tile of outputs, whose sums are z.
  TDNN_DEVICE void upstream(Column& g, Column& z, int tile) const {
    if constexpr (kOrder == 2) {
      const Rows<C> first_order = outputs(args_.dy_first_order, shape_.dy_first_order);
      g[0] = shape_.dy_first_order
                 ? scaled(first_order.load_scaled(row_, tile, scales_.dy), scales_.v)
                 : Sums{};
    }
    g[kOrder - 1] = outputs(args_.dy, shape_.dy).load_scaled(row_, tile, scales_.dy);
    if (!shape_.needs_outputs()) return;
    Column derivatives;
    with_activation(shape_.output_activation,
                    [&](auto f) TDNN_INLINE { Rule::forward(f, z, derivatives); });
    Rule::backward(g, derivatives);
    if (kOrder == 2 && shape_.ddy) {
      outputs(args_.ddy, shape_.ddy).store(row_, tile, scaled(z[kOrder - 1], 1 / scales_.v));
    }
  }

  // Replaces a layer's deltas with those of the layer before.
  TDNN_DEVICE void transposed_layer(int layer) {
    const int place = record_.has_derivatives ? record_.derivatives(layer) : record_.operand(layer);
    const Tile bits = has_bits() ? operand_.restore(record_.deltas(layer - 1)) : Tile{};
    const auto make = [&](int first, StripTiles& tiles) TDNN_INLINE {
      if (has_bits()) {
        TDNN_UNROLL
        for (int i = 0; i < 16; i++)
          tiles[i / 4][i % 4] = bits[first / kStripTiles] >> i & kPairOfBits;
      } else if constexpr (C::kIsFixed) {  // the product hides these loads
        TDNN_UNROLL
        for (int i = 0; i < kStripTiles; i++) tiles[i] = operand_.restore(place + first + i);
      }
      StripSums g;
      operand_.multiply(g);
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) {
        tiles[i] = through(C::kIsFixed ? tiles[i] : operand_.restore(place + first + i), g[i]);
      }
    };
    operand_.replace(shape_.layers.hidden_tiles, record_.deltas(layer - 1),
                     shape_.dparams || shape_.layers.is_skip(layer - 1), make);
  }

  // `recorded` has the derivatives, or is 0 where a first-order ReLU is.
  TDNN_DEVICE Tile through(const Tile& recorded, const Sums& gradient) const {
    if (kOrder == 1 && !record_.has_derivatives) return C::Unit::pack_where(recorded, gradient);
    Column g, derivatives;
    Folding::unfold(g, gradient);
    Folding::unfold(derivatives, unpack_tile<C>(recorded));
    Rule::backward(g, derivatives);
    return folded(g);
  }

  TDNN_DEVICE void input_gradient() {
    const Layers& layers = shape_.layers;
    const int n_tiles = layers.in_tiles(0);
    typename Source::template Sink<C> sink;
    TDNN_UNROLL_BY(C::kUnroll)
    for (int first = 0; first < n_tiles; first += kStripTiles) {
      StripSums sums;
      operand_.multiply(sums);
      TDNN_NO_UNROLL
      for (int reader = 1; reader < layers.n_input_readers(); reader++) {
        operand_.add_recorded(sums, record_.deltas(layers.input_reader(reader)),
                              layers.hidden_tiles);
      }
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) {
        if (first + i >= n_tiles) continue;
        Column g;
        Folding::unfold(g, sums[i]);
        if (shape_.dx) {
          sink.store(args_.pass, inputs(args_.dx, shape_.dx), row_, first + i,
                     scaled(g[0], unscale_));
        }
        if (kOrder == 2 && shape_.dv) {
          inputs(args_.dv, shape_.dv).store(row_, first + i, scaled(g[kOrder - 1], 1 / scales_.dy));
        }
      }
    }
  }

  TDNN_DEVICE void apply(StripSums& sums, int layer, int first) {
    operand_.apply(sums, layer, first, [](int i) { return !Folding::is_tangent(i); });
  }
  static TDNN_DEVICE Tile folded(const Column& column) {
    return pack_tile<C>(Folding::fold(column));
  }

  // These end with the sub-group's own samples.
  TDNN_DEVICE Rows<C> rows(const Matrix& matrix, int access, int n_columns) const {
    const Index end = args_.pass.end_row;
    return {matrix, access, n_columns,
            kOrder == 2 && row_ + kSamples < end ? row_ + kSamples : end};
  }
  TDNN_DEVICE Rows<C> inputs(const Matrix& matrix, int access) const {
    return rows(matrix, access, shape_.layers.n_inputs);
  }
  TDNN_DEVICE Rows<C> outputs(const Matrix& matrix, int access) const {
    return rows(matrix, access, shape_.layers.n_outputs);
  }

  const Args& args_;
  const BackwardShape shape_;
  const RecordLayout record_;
  const Scales scales_;
  const float unscale_;
  Operand<C> operand_;
  Index row_ = 0;  // the sub-group's first sample
};

}  // namespace tdnn::kernels::mlp
