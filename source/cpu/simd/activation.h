// The activations with their first three derivatives.
#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/tile.h"

namespace tdnn::cpu::TDNN_ISA {

struct Activated {
  Vec value, slope, curvature, third;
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
  return {negative ? lower : upper, slope, slope * lean, slope * (1.f - 6.f * slope)};
}

TDNN_INLINE Activated gelu(Vec z) {
  const Vec near = at_most(at_least(z, -20), 20), square = near * near;
  const Vec bell = exp_of_negative(-0.5f * square), density = 0.39894228f * bell;
  // The normal distribution's tail is its density times a least-squares fit, good to 7e-8, in t.
  const Vec t = 1.f / (1.f + 0.3f * abs(near));
  const Vec tail =
      bell * t *
      polynomial(t, 0.119624264f, 0.120804344f, 0.099820551f, 0.127840821f, -0.0493801948f,
                 0.196293988f, -0.145054691f, 0.0281835188f, 0.00186742927f);
  const Vec below = z < 0.f ? tail : 1.f - tail;
  return {z * below, below + near * density, density * (2.f - square),
          density * near * (square - 4.f)};
}

// `factor` is the beta of softplus, or the omega of sine.
template <Activation A>
TDNN_INLINE Activated evaluate(Vec z, float factor) {
  if constexpr (A == Activation::none) {
    return {z, splat(1), Vec{}, Vec{}};
  } else if constexpr (A == Activation::relu) {
    return {at_least(z, 0), z <= 0.f ? Vec{} : splat(1), Vec{}, Vec{}};
  } else if constexpr (A == Activation::leaky_relu) {
    const Vec slope = z > 0.f ? splat(1) : splat(0.01f);
    return {z * slope, slope, Vec{}, Vec{}};
  } else if constexpr (A == Activation::silu) {
    const Activated s = sigmoid(z, exp_of_negative(-abs(z)));
    return {z * s.value, s.value + z * s.slope, 2.f * s.slope + z * s.curvature,
            3.f * s.curvature + z * s.third};
  } else if constexpr (A == Activation::exponential) {
    const Vec e = exp(z);
    return {e, e, e, e};
  } else if constexpr (A == Activation::sine) {
    const SinCos angle = sin_cos(factor * z);
    const Vec slope = factor * angle.cos;
    return {angle.sin, slope, -factor * factor * angle.sin, -factor * factor * slope};
  } else if constexpr (A == Activation::sigmoid) {
    return sigmoid(z, exp_of_negative(-abs(z)));
  } else if constexpr (A == Activation::tanh) {
    const Vec t = tanh(z), slope = 1.f - t * t;
    return {t, slope, -2.f * t * slope, slope * (4.f - 6.f * slope)};
  } else if constexpr (A == Activation::softplus) {
    const Vec e = exp_of_negative(-factor * abs(z));
    const Activated s = sigmoid(factor * z, e);
    return {at_least(z, 0) + 1 / factor * log1p_of_fraction(e), s.value, factor * s.slope,
            factor * factor * s.curvature};
  } else if constexpr (A == Activation::gelu) {
    return gelu(z);
  } else if constexpr (A == Activation::elu) {
    const Vec negative = at_most(z, 0), e = exp_of_negative(negative), bend = z > 0.f ? Vec{} : e;
    return {z > 0.f ? z : expm1_of_negative(negative), e, bend, bend};
  } else {
    static_assert(A == Activation::squareplus);
    // `gap` is the distance above a ReLU, in a form that does not cancel.
    const Vec root = sqrt(z * z + 0.04f), gap = 0.02f / (root + abs(z)), inverse = 1.f / root;
    const Vec lean = gap * inverse, curvature = 0.02f * inverse * inverse * inverse;
    return {at_least(z, 0) + gap, z < 0.f ? lean : 1.f - lean, curvature,
            -3.f * z * inverse * inverse * curvature};
  }
}

template <Activation A>
struct Activate {
  float factor;
  TDNN_INLINE Activated operator()(Vec z) const { return evaluate<A>(z, factor); }
};

// Calls body(f) with that activation, so that the branch stays outside the loops.
template <class Body>
TDNN_INLINE void with_activation(Activation kind, float factor, Body body) {
  using A = Activation;
  switch (kind) {
    case A::none: return body(Activate<A::none>{factor});
    case A::relu: return body(Activate<A::relu>{factor});
    case A::leaky_relu: return body(Activate<A::leaky_relu>{factor});
    case A::silu: return body(Activate<A::silu>{factor});
    case A::exponential: return body(Activate<A::exponential>{factor});
    case A::sine: return body(Activate<A::sine>{factor});
    case A::sigmoid: return body(Activate<A::sigmoid>{factor});
    case A::tanh: return body(Activate<A::tanh>{factor});
    case A::softplus: return body(Activate<A::softplus>{factor});
    case A::squareplus: return body(Activate<A::squareplus>{factor});
    case A::gelu: return body(Activate<A::gelu>{factor});
    case A::elu: return body(Activate<A::elu>{factor});
  }
}

// `values` is activated in place. The derivatives are written where there is a tile for them.
struct ActivationTiles {
  float* values;
  float* slopes = nullptr;
  float* curvatures = nullptr;
};

template <class F>
void activate_with(F activation, ActivationTiles t, int n_lines, int n_rows, Index pitch) {
  if (!t.slopes) {
    for_each_vector(n_lines, n_rows, pitch,
                    [&](Index i) { store(t.values + i, activation(load(t.values + i)).value); });
    return;
  }
  for_each_vector(n_lines, n_rows, pitch, [&](Index i) {
    const Activated f = activation(load(t.values + i));
    store(t.values + i, f.value);
    store(t.slopes + i, f.slope);
    if (t.curvatures) store(t.curvatures + i, f.curvature);
  });
}

inline void activate(const Layer& layer, const ActivationTiles& tiles, int n_rows, Index pitch) {
  if (layer.activation == Activation::none) return;
  with_activation(layer.activation, layer.factor,
                  [&](auto f) { activate_with(f, tiles, layer.n_outputs, n_rows, pitch); });
}

}  // namespace tdnn::cpu::TDNN_ISA
