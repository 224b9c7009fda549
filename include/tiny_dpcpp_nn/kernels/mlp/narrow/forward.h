// The forward pass, for inference and training alike: backward recomputes what it needs.
// Each sub-group takes its own samples through all layers in registers. Only streamed weights
// need barriers.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/paged_weights.h"
#include "tiny_dpcpp_nn/kernels/mlp/source.h"

namespace tdnn::kernels::mlp {

template <class C, class Source = RowSource>
struct Forward {
  using Args = ForwardArgs<typename Source::Args>;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kTiling.min_groups;
  static constexpr int kLanes = C::Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    constexpr int kTiles = C::kTiles, kRows = C::Unit::kRows;
    const ForwardShape shape = C::Resolver::resolve(args.shape);
    const Layers& layers = shape.layers;
    const Pass& pass = args.pass;
    const Rows<C> x{pass.x, shape.x, layers.n_inputs, pass.end_row};
    const Rows<C> y{args.y, shape.y, layers.n_outputs, pass.end_row};

    const Index step = Index(arch::n_groups()) * C::kSubGroups * kTiles * kRows;
    Index row = pass.first_row +
                (Index(arch::group()) * C::kSubGroups + arch::sub_group()) * kTiles * kRows;
    constexpr int kTogether = C::kResident ? C::Unit::kWarps : C::kSubGroups;  // that loop together
    const int rows_ahead = arch::sub_group() % kTogether * kTiles * kRows;

    // Local memory holds the weights, the stages, the buffers and the collected y.
    constexpr Tiling kTiling = C::kTiling;
    constexpr int kStageBytes = kTiling.stage_bytes;
    char* const stages = local + kTiling.forward_weight_bytes(layers);
    const PrefetchBuffer buffers{C::kIsFixed ? shape.buffered_x : 0,
                                 stages + C::kSubGroups * kStageBytes};
    const PrefetchBuffer buffer = buffers.whole_from(arch::sub_group() * kTiles * kRows);
    char* const collected = buffers.from(C::kSubGroups * kTiles * kRows).data;
    const auto request = [&](Index first) TDNN_INLINE {
      if (first - rows_ahead >= pass.end_row) return;
      buffer.request<kTiles * kRows>(Source::own_input(pass), first, pass.end_row);
    };
    auto weights = open_weights(layers, pass, local, {x.is_paired(), y.is_paired()});
    request(row);  // after the weights, whose loads from the cache would wait behind these
    auto stage = open_stage(args, step, stages + arch::sub_group() * kStageBytes);

    for (; row - rows_ahead < pass.end_row; row += step) {
      typename C::Hidden a;
      const auto activate = [&](int tile, const typename C::Column& sums) TDNN_INLINE {
        with_activation(shape.activation, [&](auto f) TDNN_INLINE {
          TDNN_UNROLL
          for (int m = 0; m < kTiles; m++) a[tile][m] = pack_activated<C>(f, sums[m]);
        });
      };
      if (buffer.row_bytes) PrefetchBuffer::receive();
      stage.begin(row);
      weights.first_layer([&](int m, int tile)
                              TDNN_INLINE { return stage.load(x, row, m, tile, buffer); },
                          activate);
      request(row + step);
      if constexpr (C::kPrefetch) {
        Source::template prefetch<kTiles * kRows>(pass, x, row + step, buffer);
      }

      TDNN_UNROLL_BY(C::kLayerUnroll)
      for (int layer = 1; layer < layers.n_hidden; layer++) {
        if constexpr (C::kResident) {
          weights.later_layer(layer, 0, a, activate);
        } else {
          weights.paged_layer(layer, local, a, activate);
        }
      }

      typename C::Tiles even;
      const auto write = [&](int tile, typename C::Column& out) TDNN_INLINE {
        typename C::Tiles packed;
        with_activation(shape.output_activation, [&](auto f) TDNN_INLINE {
          TDNN_UNROLL
          for (int m = 0; m < kTiles; m++) {
            if (y.is_paired()) packed[m] = pack_activated<C>(f, out[m]);
            out[m] = activated(f, out[m]);
          }
        });
        TDNN_UNROLL
        for (int m = 0; m < kTiles; m++) {
          if (!y.is_paired()) {
            y.collecting(collected, m).store(row + m * kRows, tile, out[m]);
          } else if (tile % 2 == 0) {
            even[m] = packed[m];
          } else {
            y.store_pair(row + m * kRows, tile - 1, even[m], packed[m]);
          }
        }
      };
      const int n_tiles = tiles_of(layers.n_outputs);
      const int n_by_warp_group = C::kWarpGroups ? n_tiles - n_tiles % C::kHiddenTiles : 0;
      for (int tile = 0; tile < n_by_warp_group; tile += C::kHiddenTiles) {
        weights.later_layer(layers.n_hidden, tile, a, write);
      }
      TDNN_UNROLL_BY(C::kUnroll)
      for (int tile = n_by_warp_group; tile < n_tiles; tile++) {
        typename C::Column out;
        weights.output_tile(out, tile, a);
        write(tile, out);
      }
    }
    if constexpr (kIsPaged) weights.finish();
  }

 private:
  static constexpr bool kIsPaged = C::kTiling.is_paged();

  static TDNN_DEVICE auto open_stage(const Args& args, Index step, char* data) {
    if constexpr (C::kTiling.stage_bytes > 0) {
      return typename Source::template Stage<C>(args.source, args.pass, step, data);
    } else {
      return NoStage<C, Source>{args.pass};
    }
  }

  static TDNN_DEVICE auto open_weights(const Layers& layers, const Pass& pass, char* local,
                                       Pairing pairing) {
    if constexpr (kIsPaged) {
      return PagedWeights<C>(layers, pass.packed, local);
    } else {
      return Weights<C>(layers, pass, local, pairing);
    }
  }
};

}  // namespace tdnn::kernels::mlp
