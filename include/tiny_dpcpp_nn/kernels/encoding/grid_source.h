// Looks a grid's features up for an EncodedSource in forward, in the lane layout of TensorCores.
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

template <int kDims, int kFeatures, int kHashed>
struct FromTable {
  using Args = GridArgs;
  static constexpr bool kLooksUp = true;

  // Four lanes hold two rows. Each pair of them computes one row, so that the whole sub-group is
  // always at the same level, and the pairs then swap halves.
  template <class C>
  static TDNN_DEVICE typename C::Sums load(const Args& grid, const FusedPart& part,
                                           const TileAt<typename C::Unit>& at) {
    static_assert(C::Unit::kRun == kStoreRun && C::Unit::kRuns == 2);

    const GridShape shape = grid_shape();
    const int side = arch::lane() % 2, pair = arch::lane() / 2 % 2;
    const Sample<kDims> sample(grid, shape, at.row(pair));
    const auto keep = [&](int number, const Level& level, const auto& slopes) {
      slopes.store(grid.slopes, DType(shape.slope_type), number, level, at.row(pair),
                   at.has_row(pair), side);
    };
    // The bound is a constant where it can be, so that no code is made for levels beyond it.
    const int n_levels = (part.end_column - part.first_column) / kFeatures;
    const int n_active = grid.n_levels < n_levels ? grid.n_levels : n_levels;
    const auto gather = [&](int column) {
      if (column >= part.end_column || column + 8 <= part.first_column)
        return Vec<float, kStoreRun>{};
      return gather_features<kFeatures>(grid.table, shape, KnownLevels<kHashed>{grid.levels},
                                        (column - part.first_column) / kFeatures, n_active, sample,
                                        side, keep);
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

}  // namespace tdnn::kernels
