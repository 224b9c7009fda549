// The cell of a grid level that holds a point: its corners' table entries and weights.
//
// A thread takes one face of the cell, the corners that agree along the first axis, and a
// neighbouring lane takes the other face. Corners that differ only along that axis nearly always
// share a cache line, hashed or not, so the two lanes' accesses become one memory request.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/constants.h"
#include "tiny_dpcpp_nn/kernels/arch/indices.h"
#include "tiny_dpcpp_nn/kernels/encoding/dual.h"
#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

// A module that nobody specialises interpolates linearly, in first order.
TDNN_DEVICE GridShape grid_shape() {
  using arch::constant;
  return {constant<0>(1), constant<1>(1), constant<2>(0), constant<3>(1), constant<4>(0),
          constant<5>(0), constant<6>(0), constant<7>(0), constant<8>(0), constant<9>(0)};
}

// Intel's compiler copies kernel arguments to each thread's scratch memory if they are indexed by a
// variable. All threads of the work-group must call this.
TDNN_DEVICE const Level* copy_levels(const Levels& levels, char* local) {
  Level* copy = reinterpret_cast<Level*>(local);
  if (arch::thread() == 0) {
    TDNN_UNROLL
    for (int i = 0; i < kMaxLevels; i++) copy[i] = levels.at[i];
  }
  arch::sync_group();
  return copy;
}

TDNN_DEVICE InputAxis axis_of(const GridArgs& grid, const GridShape& shape, int d) {
  const InputAxis given = grid.axes.at[d];
  return {shape.mapped ? given.input : d, shape.mapped ? given.low : 0,
          shape.mapped ? given.factor : 1};
}

// The grid's coordinates of one row of x, and of v in second order.
template <int kDims>
struct Sample {
  float x[kDims];
  float v[kDims];

  Sample() = default;
  TDNN_DEVICE Sample(const GridArgs& grid, const GridShape& shape, Index row) {
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const InputAxis axis = axis_of(grid, shape, d);
      x[d] = coordinate(grid.x, row, axis);
      v[d] = shape.second_order ? *element_at<float>(grid.v, row, axis.input) * axis.factor : 0;
    }
  }
};

// Which of a cell's two vertices along an axis is numbered 0: the lower one, or the one with an
// even coordinate. Numbered by parity, a vertex keeps its number in all the cells that touch it.
enum class Numbering { by_position, by_parity };

template <int kDims>
class Face {
 public:
  static constexpr int kCorners = 1 << (kDims - 1);

  TDNN_DEVICE Face(const Level& level, const GridShape& shape, const Sample<kDims>& sample,
                   int side, Numbering numbering = Numbering::by_position) {
    // Nearest interpolation puts all corners on the lowest one, and the others' weights are 0.
    const Interpolation interpolation = Interpolation(shape.interpolation);
    const unsigned step = interpolation != Interpolation::nearest;
    unsigned terms[kDims][2];
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const float position = arch::fma(sample.x[d], level.scale, 0.5f);
      const float lower = arch::floor(position);
      const unsigned cell = arch::to_int(lower);
      const bool flip = (d == 0 ? side : 0) ^ (numbering == Numbering::by_parity ? cell & step : 0);
      const unsigned factor = d == 0 ? 1 : level.factors[d == 0 ? 0 : d - 1];
      const unsigned low = cell * factor, high = low + (step ? factor : 0);
      terms[d][0] = flip ? high : low;
      terms[d][1] = flip ? low : high;
      axes_[d] = make_axis(interpolation, step ? position - lower : 0, step ? level.scale : 0,
                           sample.v[d], flip);
    }
    find_entries(level, terms);
  }

  // Always less than the level's n_entries.
  TDNN_DEVICE unsigned entry(int corner) const { return entries_[corner]; }

  TDNN_DEVICE Dual weight(int corner) const { return product(corner, -1); }

  // The derivative of weight() with respect to the input `axis`.
  TDNN_DEVICE Dual slope(int corner, int axis) const { return product(corner, axis); }

 private:
  // The weights of vertices 0 and 1 along an axis, and the derivatives of the former. Those of the
  // latter have the other sign.
  struct Axis {
    float weights[2];
    float slope;
    float weight_tangent;
    float slope_tangent;
  };

  static TDNN_DEVICE Axis make_axis(Interpolation interpolation, float t, float scale, float v,
                                    bool upper_first) {
    const float signed_scale = upper_first ? scale : -scale;
    const bool is_smooth = interpolation == Interpolation::smoothstep;
    const float upper = is_smooth ? t * t * (3 - 2 * t) : t;
    const float slope = is_smooth ? 6 * t * (1 - t) * signed_scale : signed_scale;
    const float curvature = is_smooth ? (6 - 12 * t) * signed_scale * scale : 0;
    const float lower = 1 - upper;
    return {{upper_first ? upper : lower, upper_first ? lower : upper},
            slope,
            slope * v,
            curvature * v};
  }

  static TDNN_DEVICE int vertex(int corner, int axis) { return (corner << 1 >> axis) & 1; }

  TDNN_DEVICE Dual product(int corner, int differentiated_axis) const {
    Dual result;
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const Axis& axis = axes_[d];
      const float sign = vertex(corner, d) ? -1 : 1;
      const Dual factor = d == differentiated_axis
                              ? Dual{sign * axis.slope, sign * axis.slope_tangent}
                              : Dual{axis.weights[vertex(corner, d)], sign * axis.weight_tangent};
      result = d == 0 ? factor : result * factor;
    }
    return result;
  }

  TDNN_DEVICE void find_entries(const Level& level, const unsigned (&terms)[kDims][2]) {
    if (level.reciprocal == 0) {
      TDNN_UNROLL
      for (int corner = 0; corner < kCorners; corner++) {
        unsigned hash = 0;
        TDNN_UNROLL
        for (int d = 0; d < kDims; d++) hash ^= terms[d][vertex(corner, d)];
        entries_[corner] = hash & (level.n_entries - 1);
      }
      return;
    }
    const unsigned back = 0u - level.n_entries;
    TDNN_UNROLL
    for (int corner = 0; corner < kCorners; corner++) {
      unsigned index = 0;
      TDNN_UNROLL
      for (int d = 0; d < kDims; d++) index += terms[d][vertex(corner, d)];
      // This quotient is exact or one too small.
      index += arch::multiply_high(index, level.reciprocal) * back;
      entries_[corner] = arch::smaller(index, index + back);
    }
  }

  Axis axes_[kDims];
  unsigned entries_[kCorners];
};

}  // namespace tdnn::kernels
