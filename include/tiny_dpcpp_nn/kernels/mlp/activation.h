// The activations with their first two derivatives. The compiler drops what a kernel does not use.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::mlp {

struct Jet {
  float value, slope, curvature;
};

template <Activation kKind>
struct Activate {
  static constexpr bool kIsRelu = kKind == Activation::relu;

  static TDNN_DEVICE Jet at(float z) {
    constexpr float kLog2E = 1.44269504f;
    if constexpr (kKind == Activation::none) {
      return {z, 1, 0};
    } else if constexpr (kKind == Activation::relu) {
      return {z < 0 ? 0 : z, z > 0 ? 1.f : 0.f, 0};
    } else if constexpr (kKind == Activation::leaky_relu) {
      const float slope = z > 0 ? 1.f : 0.01f;
      return {z * slope, slope, 0};
    } else if constexpr (kKind == Activation::exponential) {
      const float e = arch::exp2(kLog2E * z);
      return {e, e, e};
    } else if constexpr (kKind == Activation::sine) {
      const float s = arch::sin(z);
      return {s, arch::cos(z), -s};
    } else if constexpr (kKind == Activation::sigmoid) {
      const float s = arch::rcp(1 + arch::exp2(-kLog2E * z));
      const float slope = s * (1 - s);
      return {s, slope, slope * (1 - 2 * s)};
    } else if constexpr (kKind == Activation::silu) {
      const Jet s = Activate<Activation::sigmoid>::at(z);
      return {z * s.value, s.value + z * s.slope, 2 * s.slope + z * s.curvature};
    } else if constexpr (kKind == Activation::tanh) {
      const float far = 1 - 2 * arch::rcp(1 + arch::exp2(2 * kLog2E * z));
      const float t = arch::abs(z) < 0.01f ? z : far;  // `far` cancels near 0
      const float slope = 1 - t * t;
      return {t, slope, -2 * t * slope};
    } else if constexpr (kKind == Activation::softplus) {
      const float e = arch::exp2(-10 * kLog2E * arch::abs(z));
      const float r = arch::rcp(1 + e);
      return {arch::max(z, 0.f) + arch::log2(1 + e) * (0.1f / kLog2E), z > 0 ? r : e * r,
              10 * e * r * r};
    } else {
      const float square = z * z + 0.04f;
      const float r = arch::rsqrt(square);
      return {0.5f * (z + square * r), 0.5f + 0.5f * z * r, 0.02f * r * r * r};
    }
  }
};

// Calls body(Activate<kind>{}), so that the branch stays outside the loop over elements.
template <class Body>
TDNN_DEVICE void with_activation(int kind, Body body) {
  using A = Activation;
  if (A(kind) == A::relu) return body(Activate<A::relu>{});
  switch (A(kind)) {
    case A::leaky_relu: return body(Activate<A::leaky_relu>{});
    case A::silu: return body(Activate<A::silu>{});
    case A::exponential: return body(Activate<A::exponential>{});
    case A::sine: return body(Activate<A::sine>{});
    case A::sigmoid: return body(Activate<A::sigmoid>{});
    case A::tanh: return body(Activate<A::tanh>{});
    case A::softplus: return body(Activate<A::softplus>{});
    case A::squareplus: return body(Activate<A::squareplus>{});
    default: return body(Activate<A::none>{});
  }
}

}  // namespace tdnn::kernels::mlp
