// A grid's slopes: the derivatives of its features by its inputs. Forward can keep them, and the
// input gradient and J v then need not read the table.
//
// A level's slopes are ordered by axis and then by feature, and stored in pairs. Each pair is a
// column of its own through all rows, so that a sub-group's accesses are adjacent. They are kept in
// units of the level's scale, which makes them about as large as the features.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_operands.h"

namespace tdnn::kernels {

// The unit is the power of two below the scale.
TDNN_DEVICE int slope_exponent(const Level& level) {
  return (bit_cast<int>(arch::max(arch::abs(level.scale), 1)) >> 23) - 127;
}

// Those of one level and one row.
template <int kDims, int kFeatures>
struct LevelSlopes {
  static constexpr int kPairs = slope_pairs(kDims, kFeatures);
  float at[2 * kPairs + 2] = {};

  TDNN_DEVICE float& operator()(int axis, int feature) { return at[axis * kFeatures + feature]; }

  // Each of two neighbouring lanes has its face's share. All lanes of the sub-group must call this.
  TDNN_DEVICE void store(const KeptSlopes& kept, DType type, int number, const Level& level,
                         Index row, bool has_row, int side) const {
    const float factor = power_of_two(-slope_exponent(level));
    TDNN_UNROLL
    for (int pair = 0; pair < kPairs; pair += 2) {
      Vec<float, 2> sums;
      TDNN_UNROLL
      for (int i = 0; i < 2; i++) {
        const float even = at[2 * pair + i], odd = at[2 * pair + 2 + i];
        sums[i] = ((side ? odd : even) + arch::shuffle_xor(side ? even : odd, 1)) * factor;
      }
      if (!has_row || pair + side >= kPairs) continue;
      const Index at = (number * kPairs + pair + side) * kept.n_rows + row;
      if (type == DType::float32) {
        arch::store_vector(reinterpret_cast<float*>(kept.pairs) + 2 * at, sums);
      } else {
        reinterpret_cast<unsigned*>(kept.pairs)[at] = pack_pair(type, sums[0], sums[1]);
      }
    }
  }

  TDNN_DEVICE void load(const KeptSlopes& kept, DType type, int number, const Level& level,
                        Index row) {
    TDNN_UNROLL
    for (int pair = 0; pair < kPairs; pair++) {
      const Index from = (number * kPairs + pair) * kept.n_rows + row;
      Vec<float, 2> values;
      if (type == DType::float32) {
        values = arch::load_vector<2>(reinterpret_cast<const float*>(kept.pairs) + 2 * from);
      } else {
        const unsigned bits = reinterpret_cast<const unsigned*>(kept.pairs)[from];
        values = {{unpack_one(type, bits, 0), unpack_one(type, bits, 1)}};
      }
      TDNN_UNROLL
      for (int i = 0; i < 2; i++)
        at[2 * pair + i] = values[i] * power_of_two(slope_exponent(level));
    }
  }
};

// One thread a row. In first order it writes dx, from dy. In second order it writes y, which is J
// v.
template <int kDims, int kFeatures>
struct GridFromSlopes : EncodingKernel {
  using Args = GridFromSlopesArgs;
  static constexpr int kMinGroups = kDims <= 3 ? 4 : 3;
  static constexpr int kRun = 8;  // the columns that are taken at once

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = grid_shape();
    const Level* levels = copy_levels(grid.levels, local);
    const int row = global_thread();
    if (row >= grid.n_rows) return;
    const Sample<kDims> sample(grid, shape, row);

    float dx[kDims] = {};
    const int n_active = grid.n_levels * kFeatures;
    TDNN_NO_UNROLL
    for (int first = 0; first < (shape.second_order ? args.n_columns : n_active); first += kRun) {
      Vec<float, kRun> run{};
      if (first < n_active) {
        // With no branch between the levels, all their loads are under way together.
        LevelSlopes<kDims, kFeatures> slopes[kRun / kFeatures];
        TDNN_UNROLL
        for (int i = 0; i < kRun; i += kFeatures) {
          const int number = (first + i < n_active ? first + i : first) / kFeatures;
          slopes[i / kFeatures].load(grid.slopes, DType(shape.slope_type), number, levels[number],
                                     row);
        }
        if (!shape.second_order) run = load_run<kRun>(grid.y, row, first, n_active - first);
        TDNN_UNROLL
        for (int j = 0; j < kRun * kDims; j++) {
          const int i = j / kDims, d = j % kDims;
          const float slope = first + i < n_active ? slopes[i / kFeatures](d, i % kFeatures) : 0;
          if (shape.second_order) {
            run[i] += slope * sample.v[d];
          } else {
            dx[d] += slope * run[i];
          }
        }
      }
      if (shape.second_order) store_run(grid.y, row, first, run, args.n_columns - first);
    }

    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      if (shape.second_order) continue;
      const InputAxis axis = axis_of(grid, shape, d);
      store_input_gradient(args.dx, row, axis.input, dx[d] * axis.factor, args.add_to_dx);
    }
  }
};

}  // namespace tdnn::kernels
