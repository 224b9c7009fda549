// One step of Adam, with a step count for each parameter.
#pragma once

#include "cpu/simd/math.h"

namespace tdnn::cpu::TDNN_ISA {

struct AdamVectors {
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;
};

struct AdamRule {
  float learning_rate, beta1, beta2, epsilon, l2_reg, log_beta1, log_beta2;

  // Updates the vector at `i`, whose first `n_dense` lanes are dense.
  TDNN_INLINE void update(const AdamVectors& a, Index i, int n_dense) const {
    const Ints dense = lane_numbers() < n_dense;
    Vec g = load(a.gradients + i);
    const Ints active = dense | (g != 0.f);
    if (!any(active)) return;
    const Vec w = load(a.params + i);
    const Vec old_m = load(a.first_moments + i), old_v = load(a.second_moments + i);
    Ints steps = load<Ints>(a.steps + i);
    steps -= active & (steps < 0x7fffffff);  // true is -1
    g = dense ? g + l2_reg * w : g;
    const Vec m = beta1 * old_m + (1 - beta1) * g, v = beta2 * old_v + (1 - beta2) * g * g;
    const Vec k = to_floats(steps);
    const Vec correction1 = -expm1_of_negative(k * log_beta1);
    const Vec correction2 = -expm1_of_negative(k * log_beta2);
    const Vec change = learning_rate * sqrt(correction2) * m / (correction1 * (sqrt(v) + epsilon));
    store(a.params + i, active ? w - change : w);
    store(a.first_moments + i, active ? m : old_m);
    store(a.second_moments + i, active ? v : old_v);
    store(a.steps + i, steps);
  }
};

inline void adam_step(const AdamStep& s, Index begin, Index end) {
  const AdamRule rule{
      s.learning_rate,        s.beta1, s.beta2, s.epsilon, s.l2_reg, __builtin_logf(s.beta1),
      __builtin_logf(s.beta2)};
  const AdamVectors all{s.params, s.gradients, s.first_moments, s.second_moments, s.steps};
  const auto n_dense = [&](Index i) {
    return s.n_dense > i ? int(min<Index>(s.n_dense - i, kLanes)) : 0;
  };
  Index i = begin;
  for (; i + kLanes <= end; i += kLanes) rule.update(all, i, n_dense(i));
  if (i == end) return;

  // The last few go through a copy that is a whole vector long.
  float params[kLanes] = {}, gradients[kLanes] = {}, first[kLanes] = {}, second[kLanes] = {};
  int steps[kLanes] = {};
  const auto copy = [&](auto* to, const auto* from) {
    __builtin_memcpy(to, from, sizeof *to * (end - i));
  };
  copy(params, s.params + i);
  copy(gradients, s.gradients + i);
  copy(first, s.first_moments + i);
  copy(second, s.second_moments + i);
  copy(steps, s.steps + i);
  rule.update({params, gradients, first, second, steps}, 0, n_dense(i));
  copy(s.params + i, params);
  copy(s.first_moments + i, first);
  copy(s.second_moments + i, second);
  copy(s.steps + i, steps);
}

}  // namespace tdnn::cpu::TDNN_ISA
