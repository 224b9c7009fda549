// One step of Adam, with a step count for each parameter.
#pragma once

#include "cpu/simd/math.h"

namespace tdnn::cpu::TDNN_ISA {

struct AdamArrays {
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;

  TDNN_INLINE AdamArrays from(Index i) const {
    return {params + i, gradients + i, first_moments + i, second_moments + i, steps + i};
  }
};

// Takes a run of parameters through three loops: find the vectors that have a gradient, find their
// step sizes, update them. As one loop, its chain of dependent operations is too long for the
// processor to overlap its turns.
class Adam {
 public:
  static constexpr int kRun = 256;

  explicit Adam(const AdamStep& s)
      : s_(s), log_beta1_(__builtin_logf(s.beta1)), log_beta2_(__builtin_logf(s.beta2)) {}

  // The first `n_dense` of the run are dense. `ahead` is prefetched meanwhile.
  TDNN_INLINE void update_run(AdamArrays a, int n_dense, AdamArrays ahead) {
    Index starts[kRun / kLanes];
    int n = 0;
    TDNN_UNROLL
    for (int i = 0; i < kRun; i += kLanes) {
      if (i % kLineFloats == 0) prefetch(ahead.gradients + i);
      starts[n] = i;
      n += any(load(a.gradients + i) != 0.f) | (i < n_dense);
    }
    if (n_dense > 0) return update_vectors<true>(a, n_dense, ahead, starts, n);
    update_vectors<false>(a, 0, ahead, starts, n);
  }

 private:
  template <bool HasDense>
  TDNN_INLINE void update_vectors(AdamArrays a, int n_dense, AdamArrays ahead, const Index* starts,
                                  int n) {
    const auto dense = [&](Index i) {
      return HasDense ? lane_numbers() < n_dense - int(i) : Ints{};
    };
    Vec sizes[kRun / kLanes];
    for (int k = 0; k < n; ++k) {
      const Index i = starts[k];
      prefetch(ahead.steps + i);
      prefetch(ahead.params + i);
      const Ints before = load<Ints>(a.steps + i);
      const Ints active = dense(i) | (load(a.gradients + i) != 0.f);
      const Ints steps = active ? min(before, Ints{} + 0x7ffffffe) + 1 : before;
      store(a.steps + i, steps);
      sizes[k] = step_sizes(steps);
    }
    for (int k = 0; k < n; ++k) {
      const Index i = starts[k];
      prefetch(ahead.first_moments + i);
      prefetch(ahead.second_moments + i);
      update(a.from(i), dense(i), sizes[k]);
    }
  }

  // Neighbours often have the same counts.
  TDNN_INLINE Vec step_sizes(Ints steps) {
    if (any(steps != last_steps_)) {
      const Vec k = to_floats(steps);
      last_steps_ = steps;
      last_sizes_ = s_.learning_rate * sqrt(-expm1_of_negative(k * log_beta2_));
      // The first moment's correction rounds to 1 early in training.
      const Vec exponent = k * log_beta1_;
      if (any(exponent > -17.f)) last_sizes_ /= -expm1_of_negative(exponent);
    }
    return last_sizes_;
  }

  TDNN_INLINE void update(AdamArrays a, Ints dense, Vec size) const {
    const Vec w = load(a.params), old_m = load(a.first_moments), old_v = load(a.second_moments);
    Vec g = load(a.gradients);
    const Ints active = dense | (g != 0.f);
    g = dense ? g + s_.l2_reg * w : g;
    const Vec m = s_.beta1 * old_m + (1 - s_.beta1) * g;
    const Vec v = s_.beta2 * old_v + (1 - s_.beta2) * g * g;
    store(a.params, active ? w - size * m / (sqrt(v) + s_.epsilon) : w);
    store(a.first_moments, active ? m : old_m);
    store(a.second_moments, active ? v : old_v);
  }

  const AdamStep s_;
  const float log_beta1_, log_beta2_;
  Ints last_steps_{};  // a count of 0 is never used
  Vec last_sizes_{};
};

inline void adam_step(const AdamStep& s, Index begin, Index end) {
  constexpr int kRun = Adam::kRun, kAhead = 2 * kRun;
  Adam adam(s);
  const AdamArrays all{s.params, s.gradients, s.first_moments, s.second_moments, s.steps};
  const auto n_dense = [&](Index i) {
    return s.n_dense > i ? int(min<Index>(s.n_dense - i, kRun)) : 0;
  };
  Index i = begin;
  for (; i + kRun <= end; i += kRun) {
    adam.update_run(all.from(i), n_dense(i), all.from(min(i + kAhead, end - kRun)));
  }
  if (i == end) return;

  // The last few go through a copy that is a whole run long.
  float params[kRun] = {}, gradients[kRun] = {}, first[kRun] = {}, second[kRun] = {};
  int steps[kRun] = {};
  const auto copy = [&](auto* to, const auto* from) {
    __builtin_memcpy(to, from, sizeof *to * (end - i));
  };
  copy(params, s.params + i);
  copy(gradients, s.gradients + i);
  copy(first, s.first_moments + i);
  copy(second, s.second_moments + i);
  copy(steps, s.steps + i);
  const AdamArrays rest{params, gradients, first, second, steps};
  adam.update_run(rest, n_dense(i), rest);
  copy(s.params + i, params);
  copy(s.first_moments + i, first);
  copy(s.second_moments + i, second);
  copy(s.steps + i, steps);
}

}  // namespace tdnn::cpu::TDNN_ISA
