// The cell of a grid level that holds a point: its corners' table entries and weights.
//
// A thread takes one face of the cell, the corners that agree along the first axis, and a
// neighbouring lane takes the other face. Corners that differ only along that axis nearly always
// share a cache line, hashed or not, so the two lanes' accesses become one memory request.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

// Intel's compiler copies kernel arguments to each thread's scratch memory if they are indexed by a
// variable. All threads of the work-group must call this.
TDNN_DEVICE const Level* stage_levels(const Levels& levels, char* local) {
  Level* staged = reinterpret_cast<Level*>(local);
  if (arch::thread() == 0) {
    TDNN_UNROLL
    for (int i = 0; i < kMaxLevels; i++) staged[i] = levels.at[i];
  }
  arch::sync_group();
  return staged;
}

// A value with its derivative along the direction v.
struct Dual {
  float value;
  float tangent;
};

TDNN_DEVICE Dual operator*(const Dual& a, const Dual& b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}

// Which of a cell's two vertices along an axis is numbered 0: the lower one, or the one with an
// even coordinate. Numbered by parity, a vertex keeps its number in all the cells that touch it.
enum class Numbering { by_position, by_parity };

template <int kDims>
class Face {
 public:
  static constexpr int kCorners = 1 << (kDims - 1);

  TDNN_DEVICE Face(const Level& level, const GridShape& shape, const Point<kDims>& x,
                   const Point<kDims>& v, int side, Numbering numbering = Numbering::by_position)
      : nearest_(Interpolation(shape.interpolation) == Interpolation::nearest) {
    unsigned terms[kDims][2];
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const float position = arch::fma(x.at[d], level.scale, 0.5f);
      const float lower = arch::floor(position);
      // The clamp makes the conversion defined for huge and NaN positions.
      const unsigned cell = int(arch::min(arch::max(lower, -2147483648.f), 2147483520.f));
      const unsigned flip =
          (d == 0 ? side : 0) ^ (numbering == Numbering::by_parity ? cell & 1 : 0);
      const unsigned factor = d == 0 ? 1 : level.factors[d == 0 ? 0 : d - 1];
      terms[d][0] = (cell + flip) * factor;
      terms[d][1] = terms[d][0] + (flip ? 0u - factor : factor);
      axes_[d] = make_axis(Interpolation(shape.interpolation), position - lower, level.scale,
                           v.at[d], flip);
    }
    find_entries(level, terms);
  }

  // Always less than the level's n_entries.
  TDNN_DEVICE unsigned entry(int corner) const { return entries_[corner]; }

  TDNN_DEVICE Dual weight(int corner) const { return product(corner, -1); }

  // The derivative of weight() with respect to the input `axis`.
  TDNN_DEVICE Dual slope(int corner, int axis) const { return product(corner, axis); }

  // False for the corners that nearest interpolation ignores.
  TDNN_DEVICE bool uses(int corner) const { return !nearest_ || weight(corner).value != 0; }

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
    float upper = t, slope = signed_scale, curvature = 0;
    if (interpolation == Interpolation::smoothstep) {
      upper = t * t * (3 - 2 * t);
      slope = 6 * t * (1 - t) * signed_scale;
      curvature = (6 - 12 * t) * signed_scale * scale;
    } else if (interpolation == Interpolation::nearest) {
      upper = slope = 0;
    }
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
    TDNN_UNROLL
    for (int corner = 0; corner < kCorners; corner++) {
      unsigned index = 0;
      TDNN_UNROLL
      for (int d = 0; d < kDims; d++) index += terms[d][vertex(corner, d)];
      // This quotient is exact or one too small.
      index -= unsigned(static_cast<unsigned long long>(index) * level.reciprocal >> 32) *
               level.n_entries;
      entries_[corner] = index >= level.n_entries ? index - level.n_entries : index;
    }
  }

  bool nearest_;
  Axis axes_[kDims];
  unsigned entries_[kCorners];
};

template <int kFeatures>
TDNN_DEVICE Vec<float, kFeatures> load_entry(const float* table, const GridShape& shape,
                                             const Level& level, unsigned entry) {
  const float* from = table + level.first_entry * kFeatures + Index(entry) * kFeatures;
  if (shape.aligned) return *reinterpret_cast<const Vec<float, kFeatures>*>(from);
  Vec<float, kFeatures> values;
  TDNN_UNROLL
  for (int f = 0; f < kFeatures; f++) values[f] = from[f];
  return values;
}

}  // namespace tdnn::kernels
