// The steps of a ray, each max(size, t * cone) long, in closed form: any lane can find any step.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/boxes.h"
#include "tiny_dpcpp_nn/kernels/rays/exponential.h"

namespace tdnn::kernels {

struct StepRule {
  float size, cone;
  float growth;  // log(1 + cone)

  template <class Arguments>
  void describe(Arguments& a) {
    a.scalar("the step size", size);
    a.scalar("cone_angle", cone);
    const float rounded = 1 + cone;
    growth = rounded == 1 ? cone : cone * arch::log(rounded) / (rounded - 1);
  }

  TDNN_DEVICE StepRule without_cone() const { return {size, 0, 0}; }
};

// Steps have one length up to the bend, and then grow in proportion to t.
struct Steps {
  StepRule rule;
  float base, n_even = kFarthest, bend = kFarthest;

  TDNN_DEVICE Steps(const StepRule& rule, float base) : rule(rule), base(base) {
    if (!(rule.cone > 0)) return;
    n_even = arch::max(-arch::floor((base - rule.size / rule.cone) / rule.size), 0.f);
    bend = base + n_even * rule.size;
  }

  TDNN_DEVICE float start(float k) const {
    return k <= n_even ? base + k * rule.size : bend * inline_exp((k - n_even) * rule.growth);
  }

  TDNN_DEVICE float middle(float k) const {
    return k < n_even ? base + (k + 0.5f) * rule.size : start(k) * (1 + rule.cone / 2);
  }

  // The inverse of start.
  TDNN_DEVICE float index(float t) const {
    return t <= bend ? (t - base) / rule.size : n_even + arch::log(t / bend) / rule.growth;
  }

  // With the one that holds t.
  TDNN_DEVICE float n_until(float t) const { return arch::floor(index(t)) + 1; }

  // The same steps, counted from the one that holds t.
  TDNN_DEVICE Steps from(float t) const {
    const float first = start(arch::floor(index(t)));
    return Steps(rule, first <= t && first > -kFarthest ? first : t);
  }
};

}  // namespace tdnn::kernels
