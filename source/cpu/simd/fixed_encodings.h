// The encodings that have no parameters.
#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/part_tiles.h"

namespace tdnn::cpu::TDNN_ISA {

inline void encode_identity(const Part& part, const PartTiles t) {
  const float* dy = t.v ? t.dy_first_order : t.dy;
  for_each_vector(
      part.n_inputs, t.n_rows,
      [&](Index i) {
        if (t.y)
          store(t.y + i,
                t.v ? load(t.v + i) * part.scale : load(t.x + i) * part.scale + part.offset);
        if (t.dx && dy) add_to(t.dx + i, load(dy + i) * part.scale);
      },
      t.pitch);
}

// For encodings that treat each input alone. features(x, emit) calls emit(value, slope) for each
// of an input's features in turn.
template <class Features>
TDNN_INLINE void encode_each_input(const Part& part, const PartTiles t, int n_features,
                                   Features features) {
  for (int d = 0; d < part.n_inputs; ++d) {
    for (int i = 0; i < t.n_rows; i += kLanes) {
      const Vec x = load(t.x + d * t.pitch + i);
      Index at = d * n_features * t.pitch + i;
      if (t.y) {
        features(x, [&](Vec value, Vec) {
          store(t.y + at, value);
          at += t.pitch;
        });
      } else {
        Vec dx{};
        features(x, [&](Vec, Vec slope) {
          dx += slope * load(t.dy + at);
          at += t.pitch;
        });
        add_to(t.dx + d * t.pitch + i, dx);
      }
    }
  }
}

inline void encode_frequency(const Part& part, const PartTiles t) {
  encode_each_input(part, t, 2 * part.count, [n = part.count](Vec x, auto emit) {
    float frequency = 1;
    for (int k = 0; k < n; ++k, frequency *= 2) {
      const SinCos angle = sin_cos_pi(x * frequency);
      emit(angle.sin, angle.cos * (kPi * frequency));
      emit(angle.cos, angle.sin * (-kPi * frequency));
    }
  });
}

inline void encode_triangle_wave(const Part& part, const PartTiles t) {
  encode_each_input(part, t, part.count, [n = part.count](Vec x, auto emit) {
    float frequency = 0.5f;
    for (int k = 0; k < n; ++k, frequency *= 2) {
      // Drop the whole periods first, so that adding the phase loses no bits.
      const Vec periods = x * frequency;
      const Vec phase = periods - floor(periods) + 0.25f * float(k % 4);
      const Vec centred = phase - floor(phase) - 0.5f;
      const Vec slope = splat(4 * frequency);
      emit(4.f * abs(centred) - 1.f, centred < 0.f ? -slope : slope);
    }
  });
}

// The integral of the three kernels up to an edge of a bin, less a constant, and its slope.
struct BlobEdge {
  Vec integral, slope;
};

TDNN_INLINE BlobEdge blob_edge(Vec x, int edge, int n_bins) {
  BlobEdge sum{};
  TDNN_UNROLL
  for (int shift = -1; shift <= 1; ++shift) {
    const Vec u = at_most(at_least(float(edge + shift * n_bins) - x * float(n_bins), -1), 1);
    const Vec u2 = u * u;
    sum.integral += u * polynomial(u2, 15.f / 16, -10.f / 16, 3.f / 16);
    sum.slope += (1.f - u2) * (1.f - u2);
  }
  return {sum.integral, sum.slope * (-15.f / 16 * float(n_bins))};
}

inline void encode_one_blob(const Part& part, const PartTiles t) {
  encode_each_input(part, t, part.count, [n = part.count](Vec x, auto emit) {
    BlobEdge left = blob_edge(x, 0, n);
    for (int bin = 0; bin < n; ++bin) {
      const BlobEdge right = blob_edge(x, bin + 1, n);
      emit(right.integral - left.integral, right.slope - left.slope);
      left = right;
    }
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
