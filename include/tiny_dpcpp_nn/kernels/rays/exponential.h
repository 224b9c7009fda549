// e^x for the innermost loops, to float32 accuracy.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"

namespace tdnn::kernels {

// For x from -87 to 88. On a CPU, a call of the library would cost the loop all its registers.
TDNN_DEVICE float exp_in_range(float x) {
  if constexpr (arch::kLanes > 1) return arch::exp(x);
  constexpr float kRounder = 0x1.8p23f, kLn2High = 0x1.62ep-1f, kLn2Low = 3.19461833e-5f;
  const float shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const float r = x - n * kLn2High - n * kLn2Low, r2 = r * r;
  const float tail = (1.f / 2 + r * (1.f / 6)) +
                     r2 * ((1.f / 24 + r * (1.f / 120)) + r2 * (1.f / 720 + r * (1.f / 5040)));
  return (1 + (r + r2 * tail)) * bit_cast<float>((bit_cast<unsigned>(shifted) + 127) << 23);
}

TDNN_DEVICE float inline_exp(float x) {
  if constexpr (arch::kLanes > 1) return arch::exp(x);
  return x < -87 ? 0 : x > 88 ? x * 1e38f : exp_in_range(x);
}

}  // namespace tdnn::kernels
