// A grid's features, or their derivative along v.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_slopes.h"

namespace tdnn::kernels {

// Two neighbouring lanes compute the 2 * kStoreRun features of one row that start at first_level.
// The lane of side 0 returns the first half and the other the second. Those of levels below 0, or
// from end_level on, are 0. All lanes of the sub-group must call this.
// keep(number, level, slopes) gets this lane's share of each level's slopes, if the shape keeps
// them.
template <int kFeatures, DType kTable, int kDims, class LevelArray, class Keep>
TDNN_DEVICE Vec<float, kStoreRun> gather_features(const void* table, const GridShape& shape,
                                                  LevelArray levels, int first_level, int end_level,
                                                  const Sample<kDims>& sample, int side,
                                                  Keep keep) {
  float sums[2 * kStoreRun] = {};
  TDNN_UNROLL
  for (int i = 0; i < 2 * kStoreRun / kFeatures; i++) {
    if (unsigned(first_level + i) >= unsigned(end_level)) continue;
    const Level level = levels[first_level + i];
    const Face<kDims> face(level, shape, sample, side);
    LevelSlopes<kDims, kFeatures> slopes;
    TDNN_UNROLL
    for (int first = 0; first < kFeatures; first += 4) {
      const CornerValues<kDims, kFeatures, kTable> values(table, shape, level, face, first);
      const auto blend = [&](float Dual::* part) {
        TDNN_UNROLL
        for (int corner = 0; corner < face.kCorners; corner++) {
          TDNN_UNROLL
          for (int f = 0; f < values.kWidth; f++) {
            sums[i * kFeatures + first + f] += values.at[corner][f] * face.weight(corner).*part;
          }
        }
      };
      shape.second_order ? blend(&Dual::tangent) : blend(&Dual::value);
      if (!shape.keeps_slopes) continue;
      TDNN_UNROLL
      for (int corner = 0; corner < face.kCorners; corner++) {
        TDNN_UNROLL
        for (int j = 0; j < kDims * values.kWidth; j++) {
          const int d = j / values.kWidth, f = j % values.kWidth;
          slopes(d, first + f) += values.at[corner][f] * face.slope(corner, d).value;
        }
      }
    }
    if (shape.keeps_slopes) keep(first_level + i, level, slopes);
  }
  Vec<float, kStoreRun> features;
  TDNN_UNROLL
  for (int i = 0; i < kStoreRun; i++) {
    const float first = sums[i], second = sums[kStoreRun + i];
    features[i] = (side ? second : first) + arch::shuffle_xor(side ? first : second, 1);
  }
  return features;
}

template <class Shape>
constexpr bool kFixesSlopes = false;
template <int... kFields>
constexpr bool kFixesSlopes<Fixed<kFields...>> = GridShape{kFields...}.keeps_slopes;

// Two threads for each row and pass. Work-groups start in order, so the passes barely overlap.
template <int kDims, int kFeatures, class Shape>
struct GridForward : EncodingKernel {
  using Args = GridForwardArgs;
  static constexpr int kMinGroups = (kDims <= 3 && kFeatures <= 2 ? 5 : 3) - kFixesSlopes<Shape>;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = Shape::resolve(grid.shape);
    const int pass = unsigned(arch::group()) / args.groups_per_pass;
    const int first_level = args.first_levels >> 4 * pass & 15;
    const int end_level = (args.last_levels >> 4 * pass & 15) + 1;
    const int end_active = end_level < grid.n_levels ? end_level : grid.n_levels;
    const int row = (global_thread() - pass * args.groups_per_pass * kThreads) / 2;
    const int side = arch::thread() % 2;
    const Sample<kDims> sample(grid, shape, row < grid.n_rows ? row : 0);
    const Level* levels = stage_levels(grid.levels, local);

    TDNN_NO_UNROLL
    for (int level = first_level; level < end_level; level += 2 * kStoreRun / kFeatures) {
      const auto features = gather_features<kFeatures, DType::float32>(
          grid.table, shape, levels, level, end_active, sample, side,
          [&](int number, const Level& at, const auto& slopes) TDNN_INLINE {
            slopes.store(grid.slopes, DType(shape.slope_type), number, at, row, row < grid.n_rows,
                         side);
          });
      const int column = level * kFeatures + side * kStoreRun;
      if (row < grid.n_rows)
        store_run(grid.y, row, column, features, end_level * kFeatures - column);
    }
  }
};

}  // namespace tdnn::kernels
