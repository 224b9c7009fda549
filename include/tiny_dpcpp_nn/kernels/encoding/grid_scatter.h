// The gradient of <dy, f(x)> + <dy_tangent, J v> with respect to a grid's table.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/fixed_point.h"
#include "tiny_dpcpp_nn/kernels/encoding/grid_operands.h"

namespace tdnn::kernels {

// A sink receives kWidth adjacent values. All lanes call add() together, with or without any.
template <int kVectorWidth>
struct FloatSink {
  static constexpr int kWidth = kVectorWidth;
  float* gradient;

  TDNN_DEVICE explicit FloatSink(const GridScatterArgs& args) : gradient(args.gradient) {}
  TDNN_DEVICE void add(bool has_values, Index at, const Vec<float, kWidth>& values) {
    if (has_values) arch::atomic_add(gradient + at, values);
  }
  TDNN_DEVICE void finish() {}
};

// For entries of two features, in a gradient that is aligned to four and has under 2^32 floats.
// Half of the time the two faces' entries make one such vector, which an H100 adds faster
// when a single lane sends it.
struct PairingSink : FloatSink<2> {
  using FloatSink::FloatSink;

  TDNN_DEVICE void add(bool has_values, Index at, const Vec<float, 2>& values) {
    const unsigned mine = has_values ? unsigned(at) : ~0u;
    const bool is_paired = (arch::shuffle_xor(mine, 1) ^ mine) == 2;
    const Vec<float, 4> both{
        {values[0], values[1], arch::shuffle_xor(values[0], 1), arch::shuffle_xor(values[1], 1)}};
    if (is_paired && mine % 4 == 0) arch::atomic_add(gradient + mine, both);
    if (has_values && !is_paired) arch::atomic_add(gradient + mine, values);
  }
};

// A thread keeps to one level, one face and Sink::kWidth features, and takes consecutive
// rows. It holds a sum for each corner and sends it to memory only when that corner's entry
// changes, so the samples of a ray share one atomic for as long as they touch the same vertex.
//
// Neighbouring threads take an entry's features, then the two faces, then the levels.
template <int kDims, class Sink>
struct GridScatter : EncodingKernel {
  using Args = GridScatterArgs;
  static constexpr int kMinGroups = kDims <= 3 ? 3 : 2;
  static constexpr int kWidth = Sink::kWidth;
  static constexpr int kCorners = Face<kDims>::kCorners;

  struct Pending {
    unsigned entry;
    Vec<float, kWidth> sum;
  };

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.grid;
    const GridShape shape = grid_shape();
    const int first_level = args.n_summed ? *args.n_summed : 0;
    const int n_levels = grid.n_levels - first_level;
    const Level* levels = copy_levels(grid.levels, local);
    const unsigned threads_per_entry = grid.n_features / kWidth;
    const int feature = global_thread() % threads_per_entry * kWidth;
    const unsigned face_number = global_thread() / threads_per_entry;
    const int side = face_number % 2;
    const int level_number = first_level + face_number / 2 % n_levels;
    const int first_row = face_number / 2 / n_levels * args.rows_per_thread;

    if (first_level && arch::shuffle(first_row, 0) >= grid.n_rows) return;
    const Level level = levels[level_number];
    Sink sink(args);
    const auto flush_if = [&](bool is_due, Pending& held) {
      bool is_zero = true;
      TDNN_UNROLL
      for (int f = 0; f < kWidth; f++) is_zero &= held.sum[f] == 0;
      sink.add(is_due && !is_zero, (level.first_entry + held.entry) * grid.n_features + feature,
               held.sum);
      if (is_due) held.sum = {};
    };

    Pending pending[kCorners] = {};
    const auto row_at = [&](int i) {
      const int row = first_row + i < grid.n_rows ? first_row + i : 0;
      return GradientRow<kDims, kWidth>(grid, shape, row, level_number * grid.n_features + feature);
    };
    auto next = row_at(0);
    TDNN_NO_UNROLL
    for (int i = 0; i < args.rows_per_thread; i++) {
      const bool is_spare = first_row + i >= grid.n_rows;
      const auto [upstream, sample] = next;
      if (i + 1 < args.rows_per_thread) next = row_at(i + 1);
      const Face<kDims> face(level, shape, sample, side, Numbering::by_parity);
      TDNN_UNROLL
      for (int corner = 0; corner < kCorners; corner++) {
        Pending& held = pending[corner];
        flush_if(!is_spare && held.entry != face.entry(corner), held);
        if (is_spare) continue;
        held.entry = face.entry(corner);
        TDNN_UNROLL
        for (int f = 0; f < kWidth; f++)
          held.sum[f] += upstream.term(shape, face.weight(corner), f);
      }
    }

    TDNN_UNROLL
    for (int corner = 0; corner < kCorners; corner++) flush_if(true, pending[corner]);
    sink.finish();
  }
};

}  // namespace tdnn::kernels
