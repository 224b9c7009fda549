// One step of compositing: how much of the light that reaches a sample it stops.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/exponential.h"
#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

// The default lets all light through.
struct Absorption {
  float alpha = 0, passed = 1;

  static TDNN_DEVICE Absorption of_alpha(float alpha) { return {alpha, 1 - alpha}; }

  // Of a density times a length. kIsVector says that the compiler makes SIMD code of the caller.
  template <bool kIsVector = (arch::kLanes > 1)>
  static TDNN_DEVICE Absorption of_depth(float x) {
    const float passed = inline_exp(-x);
    // 1 - passed would lose a faint sample's digits.
    const float series = x * (1 - x * (1.f / 2 - x * (1.f / 6 - x * (1.f / 24))));
    const bool is_faint = arch::abs(x) < 1.f / 16;
    if constexpr (kIsVector) return {is_faint ? series : 1 - passed, passed};
    const float choices[] = {1 - passed, series};  // a CPU would mispredict a branch
    return {choices[is_faint], passed};
  }
};

// On a CPU, one exponential at a time takes three times as long as the rest of compositing. So
// this finds those of a run of a ray's samples in a loop that vectorises, and keeps the results.
class AbsorptionRun {
 public:
  TDNN_DEVICE explicit AbsorptionRun(Span span) : span_(span) {}

  // Of sample i, where depth(j) is sample j's density times its length.
  template <class Depth>
  TDNN_DEVICE Absorption at(Index i, Depth depth) {
    const Index place = (i - span_.begin) & (kLength - 1);
    if (__builtin_expect(i - place != first_, 0)) {
      first_ = i - place;
      const Index count = clamp_index(span_.end - first_, 0, kLength);
      for (Index k = 0; k < count; k++) values_[k] = depth(first_ + k) + span_.taint;
      absorb(values_, count);
    }
    return {values_[place], values_[kLength + place]};
  }

 private:
  static constexpr Index kLength = 64;

  // Inlined, it would take the registers of the loop over the samples.
  __attribute__((noinline)) static void absorb(float* values, Index count) {
    for (Index k = 0; k < count; k++) {
      const Absorption found = Absorption::of_depth<true>(values[k]);
      values[k] = found.alpha;
      values[kLength + k] = found.passed;
    }
  }

  const Span span_;
  Index first_ = -1;
  float values_[2 * kLength];  // the alphas, and then the parts passed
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
