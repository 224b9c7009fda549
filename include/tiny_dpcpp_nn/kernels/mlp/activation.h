// The activations with their first three derivatives. The compiler drops what a kernel does not
// use.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

struct Jet {
  float value, slope, curvature, third;
};

template <Activation kKind>
struct Activate {
  static constexpr bool kIsRelu = kKind == Activation::relu;

  float factor = 0;  // the beta of softplus, or the omega of sine

  TDNN_DEVICE Jet at(float z) const {
    constexpr float kLog2E = 1.44269504f;
    if constexpr (kKind == Activation::none) {
      return {z, 1, 0, 0};
    } else if constexpr (kKind == Activation::relu) {
      return {z < 0 ? 0 : z, z > 0 ? 1.f : 0.f, 0, 0};
    } else if constexpr (kKind == Activation::leaky_relu) {
      const float slope = z > 0 ? 1.f : 0.01f;
      return {z * slope, slope, 0, 0};
    } else if constexpr (kKind == Activation::exponential) {
      const float e = arch::exp2(kLog2E * z);
      return {e, e, e, e};
    } else if constexpr (kKind == Activation::sine) {
      const float s = arch::sin(factor * z), slope = factor * arch::cos(factor * z);
      return {s, slope, -factor * factor * s, -factor * factor * slope};
    } else if constexpr (kKind == Activation::sigmoid) {
      const float s = arch::rcp(1 + arch::exp2(-kLog2E * z));
      const float slope = s * (1 - s);
      return {s, slope, slope * (1 - 2 * s), slope * (1 - 6 * slope)};
    } else if constexpr (kKind == Activation::silu) {
      const Jet s = Activate<Activation::sigmoid>{}.at(z);
      return {z * s.value, s.value + z * s.slope, 2 * s.slope + z * s.curvature,
              3 * s.curvature + z * s.third};
    } else if constexpr (kKind == Activation::tanh) {
      const float far = 1 - 2 * arch::rcp(1 + arch::exp2(2 * kLog2E * z));
      const float t = arch::abs(z) < 0.01f ? z : far;  // `far` cancels near 0
      const float slope = 1 - t * t;
      return {t, slope, -2 * t * slope, slope * (4 - 6 * slope)};
    } else if constexpr (kKind == Activation::softplus) {
      const float e = arch::exp2(-factor * kLog2E * arch::abs(z));
      const float r = arch::rcp(1 + e), slope = z > 0 ? r : e * r, curvature = factor * e * r * r;
      return {arch::max(z, 0.f) + arch::log2(1 + e) * (1 / (factor * kLog2E)), slope, curvature,
              factor * curvature * (1 - 2 * slope)};
    } else if constexpr (kKind == Activation::gelu) {
      // The normal distribution's tail is its density times a fit, good to 3e-5, in t.
      const float bell = arch::exp2(-0.5f * kLog2E * z * z), density = 0.39894228f * bell;
      const float t = arch::rcp(1 + 0.25f * arch::abs(z));
      const float fit =
          0.101721928f +
          t * (0.0773870764f + t * (0.189373467f + t * (t * 0.246040548f - 0.11450988f)));
      const float tail = bell * t * fit, below = z > 0 ? 1 - tail : tail;
      return {z * below, below + z * density, density * (2 - z * z), density * z * (z * z - 4)};
    } else if constexpr (kKind == Activation::elu) {
      const float e = z > 0 ? 0 : arch::exp2(kLog2E * z);
      const float value = z > -0.01f ? z + (z > 0 ? 0 : 0.5f * z * z) : e - 1;  // e - 1 cancels
      return {value, z > 0 ? 1 : e, e, e};
    } else {
      static_assert(kKind == Activation::squareplus);
      const float square = z * z + 0.04f;
      const float r = arch::rsqrt(square), curvature = 0.02f * r * r * r;
      return {0.5f * (z + square * r), 0.5f + 0.5f * z * r, curvature, -3 * z * r * r * curvature};
    }
  }
};

// Calls body(Activate<kind>{factor}) for an activation's code, so that the branch stays outside the
// loop over elements.
template <class Body>
TDNN_DEVICE void with_activation(int code, Body body) {
  using A = Activation;
  if (A(code) == A::relu) return body(Activate<A::relu>{});
  const float factor = bit_cast<float>(code & ~kActivationBits);
  switch (A(code & kActivationBits)) {
    case A::leaky_relu: return body(Activate<A::leaky_relu>{});
    case A::silu: return body(Activate<A::silu>{});
    case A::exponential: return body(Activate<A::exponential>{});
    case A::sine: return body(Activate<A::sine>{factor});
    case A::sigmoid: return body(Activate<A::sigmoid>{});
    case A::tanh: return body(Activate<A::tanh>{});
    case A::softplus: return body(Activate<A::softplus>{factor});
    case A::squareplus: return body(Activate<A::squareplus>{});
    case A::gelu: return body(Activate<A::gelu>{});
    case A::elu: return body(Activate<A::elu>{});
    default: return body(Activate<A::none>{});
  }
}

}  // namespace tdnn::kernels::mlp
