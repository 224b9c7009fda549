// A grid's features for an EncodedSource in forward, with no matrix in between. They are written
// for the lane layout of TensorCores.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_forward.h"
#include "tiny_dpcpp_nn/kernels/encoding/network_source.h"

namespace tdnn::kernels {

// Levels of which the compiler knows, from a bit for each, whether they are hashed.
template <int kHashed>
struct KnownLevels {
  const Levels& levels;

  TDNN_DEVICE Level operator[](int i) const {
    Level level = levels.at[i];
    __builtin_assume((level.reciprocal == 0) == (kHashed >> i & 1));
    return level;
  }
};

// Looks the features up in the table, or with kIsCast in its copy in the network's type.
template <int kDims, int kFeatures, bool kIsCast, class Shape, int kHashed>
struct FromTable {
  using Args = FromTableArgs;
  static constexpr bool kReadsRows = false;

  // Four lanes hold two rows. Each pair of them computes one row, so that the whole sub-group is
  // always at the same level, and the pairs then swap halves.
  template <class C>
  static TDNN_DEVICE typename C::Sums load(const Args& args, const mlp::Rows<C>&,
                                           const FusedPart& part,
                                           const TileAt<typename C::Unit>& at) {
    static_assert(C::Unit::kRun == kStoreRun && C::Unit::kRuns == 2);
    constexpr DType kTable = kIsCast ? C::Format::kDType : DType::float32;
    const GridShape shape = Shape::resolve(args.grid.shape);
    const int side = arch::lane() % 2, pair = arch::lane() / 2 % 2;
    const Sample<kDims> sample(args.grid, shape, at.row(pair));
    const auto keep = [&](int number, const Level& level, const auto& slopes) {
      slopes.store(args.grid.slopes, DType(shape.slope_type), number, level, at.row(pair),
                   at.has_row(pair), side);
    };
    // The bound is a constant where it can be, so that no code is made for levels beyond it.
    const int n_levels = (part.end_column - part.first_column) / kFeatures;
    const int n_active = args.grid.n_levels < n_levels ? args.grid.n_levels : n_levels;
    const auto gather = [&](int column) {
      if (column >= part.end_column || column + 8 <= part.first_column)
        return Vec<float, kStoreRun>{};
      return gather_features<kFeatures, kTable>(kIsCast ? args.cast_table : args.grid.table, shape,
                                                KnownLevels<kHashed>{args.grid.levels},
                                                (column - part.first_column) / kFeatures, n_active,
                                                sample, side, keep);
    };
    const auto left = gather(at.begin()), right = gather(at.begin() + 8);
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
  static constexpr bool kReadsRows = false;

  template <class C>
  static TDNN_DEVICE typename C::Sums load(const Args& args, const mlp::Rows<C>&,
                                           const FusedPart& part,
                                           const TileAt<typename C::Unit>& at) {
    typename C::Tile words{};
    TDNN_UNROLL
    for (int i = 0; i < 4; i++) {
      const int column = at.offset(part, i % 2 * 2) >> 1;
      if (unsigned(column) < unsigned(args.n_stored)) {
        words[i] = args.words[column * args.stride + int(at.row(i / 2))];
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
