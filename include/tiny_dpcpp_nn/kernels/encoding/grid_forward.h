// A grid's features, or their derivative along v.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_cell.h"

namespace tdnn::kernels {

// Two neighbouring lanes compute the 2 * kStoreRun features of one row that start at first_level.
// The lane of side 0 returns the first half and the other the second. Features past the last level
// are 0. All lanes of the sub-group must call this.
template <int kDims, int kFeatures>
TDNN_DEVICE Vec<float, kStoreRun> gather_features(const GridArgs& args, const GridShape& shape,
                                                  const Level* levels, int first_level,
                                                  const Point<kDims>& x, const Point<kDims>& v,
                                                  int side) {
  float sums[2 * kStoreRun] = {};
  TDNN_UNROLL
  for (int i = 0; i < 2 * kStoreRun / kFeatures; i++) {
    if (first_level + i >= args.n_levels) continue;
    const Level level = levels[first_level + i];
    const Face<kDims> face(level, shape, x, v, side);
    TDNN_UNROLL
    for (int corner = 0; corner < face.kCorners; corner++) {
      if (!face.uses(corner)) continue;
      const auto values = load_entry<kFeatures>(args.table, shape, level, face.entry(corner));
      const Dual weight = face.weight(corner);
      TDNN_UNROLL
      for (int f = 0; f < kFeatures; f++) {
        sums[i * kFeatures + f] += values[f] * (shape.second_order ? weight.tangent : weight.value);
      }
    }
  }
  Vec<float, kStoreRun> features;
  TDNN_UNROLL
  for (int i = 0; i < kStoreRun; i++) {
    const float first = sums[i], second = sums[kStoreRun + i];
    features[i] = (side ? second : first) + arch::shuffle_xor(side ? first : second, 1);
  }
  return features;
}

// Two threads a row.
template <int kDims, int kFeatures, class Shape>
struct GridForward : EncodingKernel {
  using Args = GridArgs;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridShape shape = Shape::resolve(args.shape);
    const int side = global_thread() % 2;
    const bool is_spare = int(global_thread() / 2) >= args.n_rows;
    const int row = is_spare ? 0 : global_thread() / 2;
    const Point<kDims> x(args.x, row);
    const auto v = shape.second_order ? Point<kDims>(args.v, row) : Point<kDims>();
    const Level* levels = stage_levels(args.levels, local);

    TDNN_NO_UNROLL
    for (int level = 0; level < args.n_levels; level += 2 * kStoreRun / kFeatures) {
      const auto features =
          gather_features<kDims, kFeatures>(args, shape, levels, level, x, v, side);
      const int column = level * kFeatures + side * kStoreRun;
      if (!is_spare) store_run(args.y, row, column, features, args.n_levels * kFeatures - column);
    }
  }
};

}  // namespace tdnn::kernels
