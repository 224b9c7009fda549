// The formulas: the encodings whose every feature is a function of one input. This is their one
// definition for GPUs, which serves the kernels of a bare encoding and those of a network.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

// With its first and second derivatives. The compiler drops those that a kernel does not read.
struct Feature {
  float value;
  float slope;
  float curvature;
};

// The sine of 2 pi times `turns`, which is from -1 to 1, as accurate as a 16-bit feature needs.
struct FastMath {
  static TDNN_DEVICE float sin_of(float turns) { return arch::sin(6.28318531f * turns); }
};

// The same to float32 accuracy, which the hardware's sine does not promise.
struct ExactMath {
  static TDNN_DEVICE float sin_of(float turns) {
    const float half_turns = 2 * (turns - arch::round(turns));
    const float t =
        arch::abs(half_turns) > 0.5f ? (half_turns > 0 ? 1 : -1) - half_turns : half_turns;
    const float s = t * t;
    const float tail = 0.0821458866f + s * (-0.00737043095f + s * 0.000466302806f);
    return t *
           (3.14159265f + s * (-5.16771278f + s * (2.55016404f + s * (-0.599264529f + s * tail))));
  }
};

// The periods of octave k in a unit of x: 2^(k - 1).
TDNN_DEVICE float periods_of(int octave) { return power_of_two((octave < 125 ? octave : 125) - 1); }

// Drops the whole periods, with no rounding, which leaves from -1/2 to 1/2.
TDNN_DEVICE float phase_of(float x, int octave) {
  const float periods = x * periods_of(octave);
  return periods - arch::round(periods);
}

// Each has at<Math>(settings, x, index), which gives feature `index` of one input.
template <EncodingKind kKind>
struct Formula;

template <>
struct Formula<EncodingKind::identity> {
  template <class Math>
  static TDNN_DEVICE Feature at(const FormulaSettings& settings, float x, int) {
    // Adding -0 changes nothing, so the compiler drops it.
    return {x * settings.scale + (settings.offset == 0 ? -0.f : settings.offset), settings.scale,
            0};
  }
};

template <>
struct Formula<EncodingKind::frequency> {
  template <class Math>
  static TDNN_DEVICE Feature at(const FormulaSettings&, float x, int index) {
    const float phase = phase_of(x, index >> 1), rate = 6.28318531f * periods_of(index >> 1);
    const float turns = index & 1 ? phase + 0.25f : phase;
    const float value = Math::sin_of(turns);
    return {value, rate * Math::sin_of(turns + 0.25f), -rate * (rate * value)};
  }
};

template <>
struct Formula<EncodingKind::triangle_wave> {
  template <class Math>
  static TDNN_DEVICE Feature at(const FormulaSettings&, float x, int octave) {
    // From -1 to 3/4. The troughs are at the whole numbers.
    const float turns = phase_of(x, octave) + (0.25f * (octave & 3) - 0.5f);
    const bool rises = turns < -0.5f || (turns >= 0 && turns < 0.5f);
    const float rate = 4 * periods_of(octave);
    return {1 - 4 * arch::abs(arch::abs(turns) - 0.5f), rises ? rate : -rate, 0};
  }
};

// The kernel round x covers x's own bin and both of its neighbours. All that the bins of one input
// share is computed first, where the compiler can merge it.
template <>
struct Formula<EncodingKind::one_blob> {
  template <class Math>
  static TDNN_DEVICE Feature at(const FormulaSettings& settings, float given, int bin) {
    const float n = settings.count, x = arch::abs(given) > 4 ? 4 : given;
    const float own = arch::floor(x * n), t = arch::fma(x, n, -own);
    const Feature left = integral(-t, n), right = integral(1 - t, n);
    // The kernels round x - 1 and x + 1 bring in what lies up to one period outside.
    const auto counts = [&](float step) TDNN_INLINE {
      return arch::abs(own + (step + 0.5f - 0.5f * n)) < 1.5f * n ? 1.f : 0.f;
    };
    const float wrapped = arch::fma(-n, arch::floor(arch::fma(own, 1 / n, 0.5f / n)), own);
    const auto is_in = [&](int other) TDNN_INLINE { return wrapped == other ? 1.f : 0.f; };
    const int next = bin + 1 == settings.count ? 0 : bin + 1,
              last = (bin ? bin : settings.count) - 1;
    const auto sum = [&](float Feature::* part, float whole) TDNN_INLINE {
      return is_in(next) * (counts(-1) * (left.*part + whole / 2)) +
             is_in(bin) * (counts(0) * (right.*part - left.*part)) +
             is_in(last) * (counts(1) * (whole / 2 - right.*part));
    };
    return {sum(&Feature::value, 1), sum(&Feature::slope, 0), sum(&Feature::curvature, 0)};
  }

 private:
  // That of the kernel, from its centre to an edge that is u bins away.
  static TDNN_DEVICE Feature integral(float u, float n_bins) {
    const float s = u * u;
    return {u * (15.f / 16 + s * (-10.f / 16 + s * (3.f / 16))),
            -15.f / 16 * n_bins * (1 - s) * (1 - s), -15.f / 4 * n_bins * n_bins * u * (1 - s)};
  }
};

// A kind as a type, with a bound on its count where the compiler has one.
template <EncodingKind kValue, int kBound = 0>
struct KindOf {
  static constexpr EncodingKind kKind = kValue;
};

// Calls visit(KindOf<kind>{}) if `kind` is a formula. One that has no Formula does not compile.
template <int kTried = 0, class Visit>
TDNN_DEVICE void with_formula(EncodingKind kind, Visit visit) {
  constexpr EncodingKind kKind = EncodingKind(kTried);
  if constexpr (is_formula(kKind)) {
    static_assert(sizeof(Formula<kKind>) > 0);
    if (kind == kKind) return visit(KindOf<kKind>{});
  }
  if constexpr (is_known(kKind)) with_formula<kTried + 1>(kind, visit);
}

}  // namespace tdnn::kernels
