// The activations with their first two derivatives.
#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/tile.h"

namespace tdnn::cpu::TDNN_ISA {

struct Activated {
  Vec value, slope, curvature;
};

inline bool is_curved(Activation activation) {
  return activation != Activation::none && activation != Activation::relu &&
         activation != Activation::leaky_relu;
}

// Takes e = exp(-|z|), so that neither tail cancels or overflows.
TDNN_INLINE Activated sigmoid(Vec z, Vec e) {
  const Vec upper = 1.f / (1.f + e), lower = e * upper, slope = upper * lower;
  const Ints negative = z < 0.f;
  // This is -tanh(z / 2). Near 0 the difference cancels, so its series takes over.
  const Vec square = z * z, series = z * polynomial(square, -1.f / 2, 1.f / 24, -1.f / 240);
  const Vec lean = square < 0.0625f ? series : negative ? upper - lower : lower - upper;
  return {negative ? lower : upper, slope, slope * lean};
}

template <Activation A>
TDNN_INLINE Activated evaluate(Vec z) {
  if constexpr (A == Activation::relu) {
    return {at_least(z, 0), z <= 0.f ? Vec{} : splat(1), Vec{}};
  } else if constexpr (A == Activation::leaky_relu) {
    const Vec slope = z > 0.f ? splat(1) : splat(0.01f);
    return {z * slope, slope, Vec{}};
  } else if constexpr (A == Activation::silu) {
    const Activated s = sigmoid(z, exp_of_negative(-abs(z)));
    return {z * s.value, s.value + z * s.slope, 2.f * s.slope + z * s.curvature};
  } else if constexpr (A == Activation::exponential) {
    const Vec e = exp(z);
    return {e, e, e};
  } else if constexpr (A == Activation::sine) {
    const SinCos angle = sin_cos(z);
    return {angle.sin, angle.cos, -angle.sin};
  } else if constexpr (A == Activation::sigmoid) {
    return sigmoid(z, exp_of_negative(-abs(z)));
  } else if constexpr (A == Activation::tanh) {
    const Vec t = tanh(z), slope = 1.f - t * t;
    return {t, slope, -2.f * t * slope};
  } else if constexpr (A == Activation::softplus) {
    const Vec e = exp_of_negative(-10.f * abs(z));
    const Activated s = sigmoid(z, e);
    return {at_least(z, 0) + 0.1f * log1p_of_fraction(e), s.value, 10.f * s.slope};
  } else {
    static_assert(A == Activation::squareplus);
    // `gap` is the distance above a ReLU, in a form that does not cancel.
    const Vec root = sqrt(z * z + 0.04f), gap = 0.02f / (root + abs(z)), inverse = 1.f / root;
    const Vec lean = gap * inverse;
    return {at_least(z, 0) + gap, z < 0.f ? lean : 1.f - lean, 0.02f * inverse * inverse * inverse};
  }
}

// `values` is activated in place. The derivatives are written where there is a tile for them.
struct ActivationTiles {
  float* values;
  float* slopes;
  float* curvatures;
  int n_lines;
  int n_rows;
};

template <Activation A>
void activate(ActivationTiles t) {
  if (!t.slopes) {
    for_each_vector(t.n_lines, t.n_rows,
                    [&](Index i) { store(t.values + i, evaluate<A>(load(t.values + i)).value); });
    return;
  }
  for_each_vector(t.n_lines, t.n_rows, [&](Index i) {
    const Activated f = evaluate<A>(load(t.values + i));
    store(t.values + i, f.value);
    store(t.slopes + i, f.slope);
    if (t.curvatures) store(t.curvatures + i, f.curvature);
  });
}

inline void activate(Activation activation, const ActivationTiles& tiles) {
  switch (activation) {
    case Activation::none: return;
    case Activation::relu: return activate<Activation::relu>(tiles);
    case Activation::leaky_relu: return activate<Activation::leaky_relu>(tiles);
    case Activation::silu: return activate<Activation::silu>(tiles);
    case Activation::exponential: return activate<Activation::exponential>(tiles);
    case Activation::sine: return activate<Activation::sine>(tiles);
    case Activation::sigmoid: return activate<Activation::sigmoid>(tiles);
    case Activation::tanh: return activate<Activation::tanh>(tiles);
    case Activation::softplus: return activate<Activation::softplus>(tiles);
    case Activation::squareplus: return activate<Activation::squareplus>(tiles);
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
