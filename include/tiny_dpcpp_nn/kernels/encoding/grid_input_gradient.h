// The gradient of <dy, f(x)> + <dy_tangent, J v> with respect to a grid's inputs.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_cell.h"

namespace tdnn::kernels {

// Two threads a row.
template <int kDims, int kFeatures, class Shape>
struct GridInputGradient : EncodingKernel {
  using Args = GridInputGradientArgs;
  using Features = Vec<float, kFeatures>;

  static TDNN_DEVICE float dot(const Features& a, const Features& b) {
    float sum = 0;
    TDNN_UNROLL
    for (int f = 0; f < kFeatures; f++) sum += a[f] * b[f];
    return sum;
  }

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = Shape::resolve(grid.shape);
    const int side = global_thread() % 2;
    const bool is_spare = int(global_thread() / 2) >= grid.n_rows;
    const int row = is_spare ? 0 : global_thread() / 2;
    const Point<kDims> x(grid.x, row);
    const auto v = shape.second_order ? Point<kDims>(grid.v, row) : Point<kDims>();
    const Level* levels = stage_levels(grid.levels, local);

    float dx[kDims] = {};
    TDNN_NO_UNROLL
    for (int i = 0; i < grid.n_levels; i++) {
      const Level level = levels[i];
      const Face<kDims> face(level, shape, x, v, side);
      Features dy{}, dy_tangent{};
      if (shape.first_order) dy = load_run<kFeatures>(grid.y, row, i * kFeatures);
      if (shape.second_order) dy_tangent = load_run<kFeatures>(grid.dy_tangent, row, i * kFeatures);
      TDNN_UNROLL
      for (int corner = 0; corner < face.kCorners; corner++) {
        const auto values = load_entry<kFeatures>(grid.table, shape, level, face.entry(corner));
        TDNN_UNROLL
        for (int d = 0; d < kDims; d++) {
          const Dual slope = face.slope(corner, d);
          if (shape.first_order) dx[d] += slope.value * dot(dy, values);
          if (shape.second_order) dx[d] += slope.tangent * dot(dy_tangent, values);
        }
      }
    }

    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const float sum = dx[d] + arch::shuffle_xor(dx[d], 1);
      if (!is_spare && side == d % 2) store_input_gradient(args.dx, row, d, sum, args.add_to_dx);
    }
  }
};

}  // namespace tdnn::kernels
