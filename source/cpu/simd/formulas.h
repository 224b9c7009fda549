// The formulas: the encodings whose every feature is a function of one input. This is their one
// definition for CPUs.
#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/part_tiles.h"

namespace tdnn::cpu::TDNN_ISA {

// Each has features(part, x, emit), which calls emit(value, slope, curvature) for each of one
// input's features in turn. The compiler drops what a pass does not read.
template <EncodingKind kKind>
struct Formula;

template <>
struct Formula<EncodingKind::identity> {
  template <class Emit>
  static TDNN_INLINE void features(const Part& part, Vec x, Emit emit) {
    emit(x * part.scale + part.offset, splat(part.scale), Vec{});
  }
};

template <>
struct Formula<EncodingKind::frequency> {
  template <class Emit>
  static TDNN_INLINE void features(const Part& part, Vec x, Emit emit) {
    float frequency = 1;
    for (int k = 0; k < part.count; ++k, frequency *= 2) {
      const SinCos angle = sin_cos_pi(x * frequency);
      const float rate = kPi * frequency;
      emit(angle.sin, angle.cos * rate, angle.sin * rate * -rate);
      emit(angle.cos, angle.sin * -rate, angle.cos * rate * -rate);
    }
  }
};

template <>
struct Formula<EncodingKind::triangle_wave> {
  template <class Emit>
  static TDNN_INLINE void features(const Part& part, Vec x, Emit emit) {
    float frequency = 0.5f;
    for (int k = 0; k < part.count; ++k, frequency *= 2) {
      // Drop the whole periods first, so that adding the phase loses no bits.
      const Vec periods = x * frequency;
      const Vec phase = periods - floor(periods) + 0.25f * float(k % 4);
      const Vec centred = phase - floor(phase) - 0.5f;
      const Vec slope = splat(4 * frequency);
      emit(4.f * abs(centred) - 1.f, centred < 0.f ? -slope : slope, Vec{});
    }
  }
};

template <>
struct Formula<EncodingKind::one_blob> {
  template <class Emit>
  static TDNN_INLINE void features(const Part& part, Vec x, Emit emit) {
    const float n = float(part.count);
    Edge left = up_to(x, 0, part.count);
    for (int bin = 0; bin < part.count; ++bin) {
      const Edge right = up_to(x, bin + 1, part.count);
      emit(right.integral - left.integral, (right.slope - left.slope) * (-15.f / 16 * n),
           (right.curvature - left.curvature) * (-15.f / 4 * n * n));
      left = right;
    }
  }

 private:
  // The integral of the three kernels up to an edge of a bin, less a constant. Its derivatives lack
  // their constant factors.
  struct Edge {
    Vec integral, slope, curvature;
  };

  static TDNN_INLINE Edge up_to(Vec x, int edge, int n_bins) {
    Edge sum{};
    TDNN_UNROLL
    for (int shift = -1; shift <= 1; ++shift) {
      const Vec u = at_most(at_least(float(edge + shift * n_bins) - x * float(n_bins), -1), 1);
      const Vec u2 = u * u;
      sum.integral += u * polynomial(u2, 15.f / 16, -10.f / 16, 3.f / 16);
      sum.slope += (1.f - u2) * (1.f - u2);
      sum.curvature += u * (1.f - u2);
    }
    return sum;
  }
};

// Writes y, which in second order is the derivative along v, and adds to dx.
template <class Definition>
void apply_formula(const Part part, const PartTiles t) {
  const float* of_values = t.v ? t.dy_first_order : t.dy;
  for (int d = 0; d < part.n_inputs; ++d) {
    for (int i = 0; i < t.n_rows; i += kLanes) {
      const Vec x = load(t.x + d * t.pitch + i), v = t.v ? load(t.v + d * t.pitch + i) : Vec{};
      Vec dx{};
      const auto for_each_feature = [&](auto use) __attribute__((always_inline)) {
        Index at = d * part.per_input * t.pitch + i;
        Definition::features(part, x, [&](Vec value, Vec slope, Vec curvature) {
          use(at, value, slope, curvature);
          at += t.pitch;
        });
      };
      if (t.y && !t.v) {
        for_each_feature([&](Index at, Vec value, Vec, Vec) { store(t.y + at, value); });
      } else if (t.y) {
        for_each_feature([&](Index at, Vec, Vec slope, Vec) { store(t.y + at, slope * v); });
      }
      if (!t.dx) continue;
      for_each_feature([&](Index at, Vec, Vec slope, Vec curvature) {
        if (of_values) dx += slope * load(of_values + at);
        if (t.v) dx += curvature * v * load(t.dy + at);
      });
      add_to(t.dx + d * t.pitch + i, dx);
    }
  }
}

// Does nothing unless the part is a formula. One that has no Formula does not compile.
template <int Tried = 0>
TDNN_INLINE void encode_formula(const Part& part, const PartTiles& t) {
  constexpr EncodingKind kKind = EncodingKind(Tried);
  if constexpr (is_formula(kKind)) {
    if (part.kind == kKind) return apply_formula<Formula<kKind>>(part, t);
  }
  if constexpr (is_known(kKind)) encode_formula<Tried + 1>(part, t);
}

}  // namespace tdnn::cpu::TDNN_ISA
