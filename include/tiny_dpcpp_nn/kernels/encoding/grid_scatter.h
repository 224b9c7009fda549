// The gradient of <dy, f(x)> + <dy_tangent, J v> with respect to a grid's table.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/fixed_point.h"
#include "tiny_dpcpp_nn/kernels/encoding/grid_cell.h"

namespace tdnn::kernels {

// Adds kWidth adjacent values to the gradient with float atomics.
template <int kVectorWidth>
struct FloatSink {
  static constexpr int kWidth = kVectorWidth;
  float* gradient;

  TDNN_DEVICE explicit FloatSink(const GridScatterArgs& args) : gradient(args.gradient) {}
  TDNN_DEVICE void add(Index at, const Vec<float, kWidth>& values) {
    arch::atomic_add(gradient + at, values);
  }
  TDNN_DEVICE void finish() {}
};

// A thread keeps to one level, one face and Sink::kWidth features, and walks through consecutive
// rows. It holds a sum for each corner and sends it to memory only when that corner's entry
// changes, so the samples of a ray share one atomic for as long as they touch the same vertex.
//
// Neighbouring threads take an entry's features, then the two faces, then the levels.
template <int kDims, class Sink, class Shape>
struct GridScatter : EncodingKernel {
  using Args = GridScatterArgs;
  static constexpr int kWidth = Sink::kWidth;
  static constexpr int kCorners = Face<kDims>::kCorners;
  using Values = Vec<float, kWidth>;

  struct Pending {
    unsigned entry;
    Values sum;
  };

  static TDNN_DEVICE void flush(Pending& pending, Sink& sink, Index origin, int n_features) {
    bool is_zero = true;
    TDNN_UNROLL
    for (int f = 0; f < kWidth; f++) is_zero &= pending.sum[f] == 0;
    if (!is_zero) sink.add(origin + Index(pending.entry) * n_features, pending.sum);
    pending.sum = {};
  }

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = Shape::resolve(grid.shape);
    const unsigned threads_per_entry = grid.n_features / kWidth;
    const int feature = global_thread() % threads_per_entry * kWidth;
    const unsigned face_number = global_thread() / threads_per_entry;
    const int side = face_number % 2;
    const int level_number = face_number / 2 % grid.n_levels;
    const int first_row = face_number / 2 / grid.n_levels * args.rows_per_thread;
    const int end_row = first_row + args.rows_per_thread;

    const Level level = stage_levels(grid.levels, local)[level_number];
    const int column = level_number * grid.n_features + feature;
    const Index origin = level.first_entry * grid.n_features + feature;
    Sink sink(args);
    Pending pending[kCorners] = {};

    TDNN_NO_UNROLL
    for (int row = first_row; row < end_row && row < grid.n_rows; row++) {
      const Point<kDims> x(grid.x, row);
      const auto v = shape.second_order ? Point<kDims>(grid.v, row) : Point<kDims>();
      Values dy{}, dy_tangent{};
      if (shape.first_order) dy = load_run<kWidth>(grid.y, row, column);
      if (shape.second_order) dy_tangent = load_run<kWidth>(grid.dy_tangent, row, column);
      const Face<kDims> face(level, shape, x, v, side, Numbering::by_parity);
      TDNN_UNROLL
      for (int corner = 0; corner < kCorners; corner++) {
        if (!face.uses(corner)) continue;
        Pending& held = pending[corner];
        if (held.entry != face.entry(corner)) flush(held, sink, origin, grid.n_features);
        held.entry = face.entry(corner);
        const Dual weight = face.weight(corner);
        TDNN_UNROLL
        for (int f = 0; f < kWidth; f++) {
          if (shape.first_order) held.sum[f] += weight.value * dy[f];
          if (shape.second_order) held.sum[f] += weight.tangent * dy_tangent[f];
        }
      }
    }

    TDNN_UNROLL
    for (Pending& held : pending) flush(held, sink, origin, grid.n_features);
    sink.finish();
  }
};

}  // namespace tdnn::kernels
