// One step of compositing: how much of the light that reaches a sample it stops.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/exponential.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

// The default lets all light through.
struct Absorption {
  float alpha = 0, passed = 1;

  static TDNN_DEVICE Absorption of_alpha(float alpha) { return {alpha, 1 - alpha}; }

  // Of a density times a length.
  static TDNN_DEVICE Absorption of_depth(float x) {
    const float passed = inline_exp(-x);
    // 1 - passed would lose a faint sample's digits.
    const float series = x * (1 - x * (1.f / 2 - x * (1.f / 6 - x * (1.f / 24))));
    const bool is_faint = arch::abs(x) < 1.f / 16;
    if constexpr (arch::kLanes > 1) return {is_faint ? series : 1 - passed, passed};
    const float choices[] = {1 - passed, series};  // a CPU would mispredict a branch
    return {choices[is_faint], passed};
  }
};

// Follows the light along a ray, with one sample a lane.
struct Light {
  ProductBefore left;

  // The part that reaches this lane's sample.
  TDNN_DEVICE float reaching(const Absorption& sample) {
    const float part = left.next(sample.passed);
    if (arch::abs(left.total) < 1e-30f) left.total = 0;  // Many CPUs are slow on subnormal numbers.
    return part;
  }
};

}  // namespace tdnn::kernels
