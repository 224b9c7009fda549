// The gradient of <dy, f(x)> + <dy_tangent, J v> with respect to a grid's inputs.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_operands.h"

namespace tdnn::kernels {

// Two threads a row.
template <int kDims, int kFeatures>
struct GridInputGradient : EncodingKernel {
  using Args = GridInputGradientArgs;
  static constexpr int kMinGroups = kDims <= 3 && kFeatures <= 2 ? 4 : 2;
  static constexpr int kRun = 8;  // the columns of dy that are loaded at once
  using Values = CornerValues<kDims, kFeatures>;

  // Adds one term's share of a face, whose level's columns start at `first` in dy.
  template <float Dual::* kPart>
  static TDNN_DEVICE void add_face(float (&dx)[kDims], const Face<kDims>& face,
                                   const Values& values, const Vec<float, kRun>& dy, int first) {
    TDNN_UNROLL
    for (int corner = 0; corner < face.kCorners; corner++) {
      float along_dy = 0;
      TDNN_UNROLL
      for (int f = 0; f < Values::kWidth; f++) along_dy += values.at[corner][f] * dy[first + f];
      TDNN_UNROLL
      for (int d = 0; d < kDims; d++) dx[d] += face.slope(corner, d).*kPart * along_dy;
    }
  }

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = grid_shape();
    const int side = global_thread() % 2;
    const bool is_spare = int(global_thread() / 2) >= grid.n_rows;
    const int row = is_spare ? 0 : global_thread() / 2;
    const Sample<kDims> sample(grid, shape, row);
    const Level* levels = copy_levels(grid.levels, local);

    float dx[kDims] = {};
    TDNN_NO_UNROLL
    for (int first = 0; first < grid.n_levels * kFeatures; first += kRun) {
      const int n_valid = grid.n_levels * kFeatures - first;
      const Upstream<kRun> upstream(grid, shape, row, first, n_valid);
      TDNN_UNROLL
      for (int i = 0; i < kRun; i += Values::kWidth) {
        if (i >= n_valid) continue;
        const Level level = levels[(first + i) / kFeatures];
        const Face<kDims> face(level, shape, sample, side);
        const Values values(grid.table, shape, level, face, i % kFeatures);
        if (shape.first_order) add_face<&Dual::value>(dx, face, values, upstream.dy, i);
        if (shape.second_order) add_face<&Dual::tangent>(dx, face, values, upstream.dy_tangent, i);
      }
    }

    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const float sum = dx[d] + arch::shuffle_xor(dx[d], 1);
      const InputAxis axis = axis_of(grid, shape, d);
      // With one axis a side, Intel's compiler would index the arguments, and copy them to do so.
      if (is_spare || side != (kDims == 2 ? 0 : d % 2)) continue;
      store_input_gradient(args.dx, row, axis.input, sum * axis.factor, args.add_to_dx);
    }
  }
};

}  // namespace tdnn::kernels
