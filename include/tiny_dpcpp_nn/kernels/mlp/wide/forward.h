// The forward pass of a network that is wide, has skip layers, or outgrows local memory. The
// records follow the strips in Pass::packed, one for each sub-group.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/source.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/operand.h"

namespace tdnn::kernels::mlp {

template <class C, class Source = RowSource>
struct WideForward {
  using Args = ForwardArgs<>;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kTiling.min_groups;
  static constexpr int kLanes = C::Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    using StripSums = typename Operand<C>::StripSums;
    using StripTiles = typename Operand<C>::StripTiles;
    constexpr int kRows = C::Unit::kRows;
    const ForwardShape shape = C::Resolver::resolve(args.shape);
    const Layers& layers = shape.layers;
    const Pass& pass = args.pass;
    const Rows<C> x{pass.x, shape.x, layers.n_inputs, pass.end_row};
    const Rows<C> y{args.y, shape.y, layers.n_outputs, pass.end_row};
    const StripLayout strips = StripLayout::forward(layers);
    const RecordLayout record{layers, false, false};
    char* const records = const_cast<char*>(pass.packed) + strips.n_bytes();
    typename Operand<C>::Registers registers{};
    Operand<C> operand(registers, strips, pass.packed, local);

    const auto all = [](int) { return true; };
    const auto hidden_layer = [&](int layer) TDNN_INLINE {
      const auto make = [&](int first, StripTiles& tiles) TDNN_INLINE {
        StripSums z;
        operand.apply(z, layer, first, all);
        with_activation(shape.activation, [&](auto f) TDNN_INLINE {
          TDNN_UNROLL
          for (int i = 0; i < kStripTiles; i++) tiles[i] = pack_activated<C>(f, z[i]);
        });
      };
      operand.replace(layers.hidden_tiles, record.operand(layer + 1), false, make);
    };

    const Index step = Index(arch::n_groups()) * C::kSubGroups * kRows;
    Index group_row = pass.first_row + Index(arch::group()) * C::kSubGroups * kRows;
    for (; group_row < pass.end_row; group_row += step) {
      const Index row = group_row + arch::sub_group() * kRows;
      operand.start(records, arch::group() * C::kSubGroups + arch::sub_group(), record);
      const auto input = [&](int first, StripTiles& tiles) TDNN_INLINE {
        TDNN_UNROLL
        for (int i = 0; i < kStripTiles; i++) {
          if (first + i >= layers.in_tiles(0)) continue;
          tiles[i] = Source::load(pass, x, row, first + i);
        }
      };
      operand.replace(layers.in_tiles(0), record.operand(0), layers.skips, input);
      hidden_layer(0);
      if constexpr (C::kPrefetch) Source::template prefetch<kRows>(pass, x, row + step);
      TDNN_NO_UNROLL
      for (int layer = 1; layer < layers.n_hidden; layer++) hidden_layer(layer);

      const int n_tiles = tiles_of(layers.n_outputs);
      TDNN_UNROLL_BY(C::kUnroll)
      for (int first = 0; first < n_tiles; first += kStripTiles) {
        StripSums z;
        operand.apply(z, layers.n_hidden, first, all, n_tiles == 1);
        with_activation(shape.output_activation, [&](auto f) TDNN_INLINE {
          TDNN_UNROLL
          for (int i = 0; i < kStripTiles; i++) {
            if (first + i < n_tiles) y.store(row, first + i, activated(f, z[i]));
          }
        });
      }
    }
    operand.finish();
  }
};

}  // namespace tdnn::kernels::mlp
