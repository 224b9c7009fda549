// Inputs for mlp::Forward that come from a grid, with no matrix of features in between. They are
// written for the lane layout of TensorCores.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/forward.h"

namespace tdnn::kernels {

// The network's input is kColumns features from `Features`, then the encoding's padding. It is also
// stored, if kKeptAccess (the access bits of mlp::Rows) is not 0.
template <class Features, int kColumns, int kKeptAccess>
struct EncodedSource {
  using Args = SourceArgs<typename Features::Args>;

  template <class C>
  static TDNN_DEVICE typename C::Tile load(const Args& args, const mlp::Rows<C>& x, Index first_row,
                                           int tile, float network_padding) {
    static_assert(C::Unit::kRun == kStoreRun && C::Unit::kRuns == 2);
    const auto row_of = [&](int run) {
      const Index row = first_row + C::Unit::row(run);
      return row < x.end_row ? row : x.end_row - 1;
    };
    auto sums = Features::template load<C, kColumns>(args.features, tile, row_of);
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      const int column = 16 * tile + C::Unit::column() + i % kStoreRun;
      if (16 * tile + 16 > kColumns && column >= kColumns) {
        sums[i] = column < x.n_columns ? args.padding : network_padding;
      }
    }
    if constexpr (kKeptAccess != 0) {
      mlp::Rows<C>{args.kept, kKeptAccess, x.n_columns, x.end_row}.store(first_row, tile, sums);
    }
    return mlp::pack_tile<C>(sums);
  }
};

// Looks the features up in the table, or with kIsCast in its copy in the network's type.
template <int kDims, int kFeatures, bool kIsCast, class Shape>
struct FromTable {
  using Args = FromTableArgs;

  // Four lanes hold two rows. Each pair of them computes one row, so that the whole sub-group is
  // always at the same level, and the pairs then swap halves.
  template <class C, int kColumns, class RowOf>
  static TDNN_DEVICE typename C::Sums load(const Args& args, int tile, RowOf row_of) {
    constexpr DType kTable = kIsCast ? C::Format::kDType : DType::float32;
    const GridShape shape = Shape::resolve(args.grid.shape);
    const int side = arch::lane() % 2, pair = arch::lane() / 2 % 2;
    const Sample<kDims> sample(args.grid, shape, row_of(pair));
    const auto gather = [&](int column) {
      return gather_features<kFeatures, kTable>(kIsCast ? args.cast_table : args.grid.table, shape,
                                                args.grid.levels.at, column / kFeatures,
                                                kColumns / kFeatures, sample, side);
    };
    const auto left = gather(16 * tile), right = gather(16 * tile + 8);
    typename C::Sums sums;
    TDNN_UNROLL
    for (int i = 0; i < kStoreRun; i++) {
      const float received = arch::shuffle_xor(pair ? left[i] : right[i], 2);
      sums[i] = pair ? received : left[i];
      sums[kStoreRun + i] = pair ? right[i] : received;
    }
    return sums;
  }
};

// Reads what GridLocalForward wrote, in the network's type.
struct FromWords {
  using Args = WordColumns;

  template <class C, int kColumns, class RowOf>
  static TDNN_DEVICE typename C::Sums load(const Args& args, int tile, RowOf row_of) {
    typename C::Tile words{};
    TDNN_UNROLL
    for (int i = 0; i < 4; i++) {
      const int column = 8 * tile + C::Unit::column() / 2 + i % 2;
      if (16 * tile + 16 <= kColumns || 2 * column < kColumns) {
        words[i] = args.words[column * args.stride + int(row_of(i / 2))];
      }
    }
    return mlp::unpack_tile<C>(words);
  }
};

struct CastTable : EncodingKernel {
  using Args = CastTableArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int first = global_thread() * kCastRun, n_valid = args.n_params - first;
    if (n_valid <= 0) return;
    store_run(args.cast, 0, first, load_elements<kCastRun>(args.table + first, n_valid), n_valid);
  }
};

}  // namespace tdnn::kernels
