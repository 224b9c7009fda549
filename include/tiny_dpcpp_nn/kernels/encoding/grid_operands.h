// What a grid's kernels load: the table's entries at a face's corners, and upstream gradients.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_cell.h"

namespace tdnn::kernels {

// Up to four features of each corner, from `first` on. All loads are under way before any is used.
// The table is float32, or a copy in a 16-bit type.
template <int kDims, int kFeatures>
struct CornerValues {
  static constexpr int kWidth = kFeatures < 4 ? kFeatures : 4;
  float at[Face<kDims>::kCorners][kWidth];

  TDNN_DEVICE CornerValues(const void* table, const GridShape& shape, const Level& level,
                           const Face<kDims>& face, int first) {
    const DType type = DType(shape.table_type);
    const int size = type == DType::float32 ? 4 : 2;
    const char* entries =
        static_cast<const char*>(table) + (level.first_entry * kFeatures + first) * size;
    const bool is_aligned = shape.aligned || arch::kVectorAlignment<kWidth> == sizeof(float);
    TDNN_UNROLL
    for (int corner = 0; corner < face.kCorners; corner++) {
      const void* from = arch::offset_by(entries, face.entry(corner), kFeatures * size);
      if (type == DType::float32) {
        const float* floats = static_cast<const float*>(from);
        const auto values = is_aligned ? arch::load_table<kWidth>(floats, shape.reads_lines)
                                       : load_elements<kWidth>(floats);
        TDNN_UNROLL
        for (int f = 0; f < kWidth; f++) at[corner][f] = values[f];
      } else if constexpr (kWidth == 1) {
        at[corner][0] = unpack_one(type, *static_cast<const unsigned short*>(from), 0);
      } else {
        const auto pairs =
            arch::load_table<kWidth / 2>(static_cast<const unsigned*>(from), shape.reads_lines);
        TDNN_UNROLL
        for (int f = 0; f < kWidth; f++) at[corner][f] = unpack_one(type, pairs[f / 2], f % 2);
      }
    }
  }
};

// N columns of the gradients that come from above, and the terms that they give the table's.
template <int N>
struct Upstream {
  Vec<float, N> dy{};
  Vec<float, N> dy_tangent{};

  TDNN_DEVICE Upstream(const GridArgs& grid, const GridShape& shape, Index row, int column,
                       int n_valid = N) {
    if (shape.first_order) dy = load_run<N>(grid.y, row, column, n_valid);
    if (shape.second_order) dy_tangent = load_run<N>(grid.dy_tangent, row, column, n_valid);
  }

  TDNN_DEVICE float term(const GridShape& shape, const Dual& weight, int i) const {
    if (!shape.second_order) return weight.value * dy[i];
    const float second = weight.tangent * dy_tangent[i];
    return shape.first_order ? arch::fma(weight.value, dy[i], second) : second;
  }
};

// All that a row gives to N columns of the table's gradient. A scatter loads it one row ahead.
template <int kDims, int N>
struct GradientRow {
  Upstream<N> upstream;
  Sample<kDims> sample;

  TDNN_DEVICE GradientRow(const GridArgs& grid, const GridShape& shape, Index row, int column)
      : upstream(grid, shape, row, column), sample(grid, shape, row) {}
};

}  // namespace tdnn::kernels
