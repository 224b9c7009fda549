// A grid's features, or their derivative along v.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_slopes.h"

namespace tdnn::kernels {

// Two neighbouring lanes compute the 2 * kEach features of one row that start at first_level.
// The lane of side 0 returns the first half and the other the second. Those of levels below 0, or
// from end_level on, are 0. All lanes of the sub-group must call this.
// keep(number, level, slopes) gets this lane's share of each level's slopes, if the shape keeps
// them.
template <int kFeatures, int kEach, int kDims, class LevelArray, class Keep>
TDNN_DEVICE Vec<float, kEach> gather_features(const void* table, const GridShape& shape,
                                              LevelArray levels, int first_level, int end_level,
                                              const Sample<kDims>& sample, int side, Keep keep) {
  float sums[2 * kEach] = {};
  TDNN_UNROLL
  for (int i = 0; i < 2 * kEach / kFeatures; i++) {
    if (unsigned(first_level + i) >= unsigned(end_level)) continue;
    const Level level = levels[first_level + i];
    const Face<kDims> face(level, shape, sample, side);
    LevelSlopes<kDims, kFeatures> slopes;
    TDNN_UNROLL
    for (int first = 0; first < kFeatures; first += 4) {
      const CornerValues<kDims, kFeatures> values(table, shape, level, face, first);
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
  Vec<float, kEach> features;
  TDNN_UNROLL
  for (int i = 0; i < kEach; i++) {
    const float first = sums[i], second = sums[kEach + i];
    features[i] = (side ? second : first) + arch::shuffle_xor(side ? first : second, 1);
  }
  return features;
}

// Two threads for each row and pass. Work-groups start in order, so the passes barely overlap.
template <int kDims, int kFeatures>
struct GridForward : EncodingKernel {
  using Args = GridForwardArgs;
  static constexpr int kMinGroups =
      (kDims <= 3 && kFeatures <= 2 ? 5 : 3) - arch::early_constant<5>(0);  // keeps_slopes

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = grid_shape();
    const int pass = unsigned(arch::group()) / args.groups_per_pass;
    const int first_level = args.first_levels >> 4 * pass & 15;
    const int end_level = (args.last_levels >> 4 * pass & 15) + 1;
    const int end_active = end_level < grid.n_levels ? end_level : grid.n_levels;
    const int row = (global_thread() - pass * args.groups_per_pass * kThreads) / 2;
    const int side = arch::thread() % 2;
    const Sample<kDims> sample(grid, shape, row < grid.n_rows ? row : 0);
    const Level* levels = copy_levels(grid.levels, local);
    TDNN_NO_UNROLL
    for (int level = first_level; level < end_level; level += 2 * kStoreRun / kFeatures) {
      const auto features = gather_features<kFeatures, kStoreRun>(
          grid.table, shape, levels, level, end_active, sample, side,
          [&](int number, const Level& at, const auto& slopes) TDNN_INLINE {
            slopes.store(grid.slopes, DType(shape.slope_type), number, at, row, row < grid.n_rows,
                         side);
          });
      const int column = level * kFeatures + side * kStoreRun;
      const int n_valid = end_level * kFeatures - column;
      if (row >= grid.n_rows) continue;
      shape.writes_words ? store_words(args.features, row, column, features, n_valid)
                         : store_run(grid.y, row, column, features, n_valid);
    }
  }

 private:
  static TDNN_DEVICE void store_words(const WordColumns& to, int row, int column,
                                      const Vec<float, kStoreRun>& features, int n_valid) {
    TDNN_UNROLL
    for (int i = 0; i < kStoreRun; i++) {
      if (i >= n_valid) continue;
      if (to.dtype == DType::float32) {
        to.words[(column + i) * to.stride + row] = bit_cast<unsigned>(features[i]);
      } else if (i % 2 == 0) {
        to.words[(column + i) / 2 * to.stride + row] =
            pack_pair(to.dtype, features[i], features[i | 1]);
      }
    }
  }
};

// Writes a 16-bit copy of a table.
struct CastTable : EncodingKernel {
  using Args = CastTableArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int first = global_thread() * kCastRun, n_valid = args.n_params - first;
    if (n_valid <= 0) return;
    store_run(args.cast, 0, first, load_elements<kCastRun>(args.table + first, n_valid), n_valid);
  }
};

}  // namespace tdnn::kernels
