// One step of Adam that skips the table entries with no gradient.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/runs.h"
#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

// As AdamStep. The CPU back end has a vectorised twin, in source/cpu/simd/adam.h.
//
// Reading and writing a count for each parameter would make a dense step 9 words a parameter where
// plain Adam moves 7. So each block of parameters may have a shared count. Above 0, that is the
// count of them all, and their own are stale. Otherwise, minus it is to be added to their own.
// A step that touches a whole block changes only the shared count.
struct Adam : PerSubGroup<Adam> {
  static constexpr bool kHasCpuTwin = true;
  static constexpr int kBlock = 256;  // the parameters of one item
  static constexpr int kRun = 4;      // that a lane loads at once
  static constexpr int kRuns = kBlock / (kRun * arch::kLanes);
  static constexpr unsigned kMaxCount = 0x7fffffff;

  Index n_params, n_dense;
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;
  int* shared_steps;  // may be null
  float learning_rate, beta1, beta2, epsilon, l2_reg;
  float log_beta1, log_beta2;

  template <class Arguments>
  void describe(Arguments& a) {
    a.update("params", params, n_params);
    a.input("gradients", gradients, n_params);
    a.update("first_moments", first_moments, n_params);
    a.update("second_moments", second_moments, n_params);
    a.update("steps", steps, n_params);
    a.update("shared_steps", shared_steps, n_items());
    a.scalar("n_dense", n_dense);
    a.scalar("learning_rate", learning_rate);
    a.scalar("beta1", beta1);
    a.scalar("beta2", beta2);
    a.scalar("epsilon", epsilon);
    a.scalar("l2_reg", l2_reg);
    a.require(n_dense >= 0 && n_dense <= n_params,
              "n_dense must be from 0 to the number of parameters");
    take_logarithms();
  }

  TDNN_DEVICE void take_logarithms() {
    log_beta1 = arch::log(beta1);
    log_beta2 = arch::log(beta2);
  }

  Index n_items() const { return (n_params + kBlock - 1) / kBlock; }
  Index item_cost() const { return 32 * kBlock; }

  static TDNN_DEVICE int next_count(unsigned count) {
    return count < kMaxCount ? count + 1 : kMaxCount;
  }

  TDNN_DEVICE float rate_at(int count) const {
    return learning_rate * arch::sqrt(-arch::expm1(log_beta2 * count)) /
           -arch::expm1(log_beta1 * count);
  }

  // Of a run from `first` on.
  TDNN_DEVICE int n_valid(Index first, Index end) const {
    return end - first < kRun ? end > first ? end - first : 0 : kRun;
  }

  // `own` holds the run's own counts, and `shared` is added to them.
  TDNN_DEVICE void update_run(Index first, const Vec<float, kRun>& g, Vec<int, kRun>& own,
                              unsigned shared) const {
    const int n = n_valid(first, n_params), n_decayed = n_valid(first, n_dense);
    auto weights = load_elements<kRun>(params + first, n);
    auto means = load_elements<kRun>(first_moments + first, n);
    auto squares = load_elements<kRun>(second_moments + first, n);
    int last_count = 0;
    float rate = 0;
    TDNN_UNROLL
    for (int i = 0; i < kRun; i++) {
      if (i >= n_decayed && g[i] == 0) continue;
      const float gradient = i < n_decayed ? g[i] + l2_reg * weights[i] : g[i];
      means[i] = beta1 * means[i] + (1 - beta1) * gradient;
      squares[i] = beta2 * squares[i] + (1 - beta2) * gradient * gradient;
      const int count = next_count(own[i] + shared);
      if (count != last_count) rate = rate_at(last_count = count);
      own[i] = next_count(own[i]);
      weights[i] -= rate * means[i] / (arch::sqrt(squares[i]) + epsilon);
    }
    store_elements(params + first, weights, n);
    store_elements(first_moments + first, means, n);
    store_elements(second_moments + first, squares, n);
  }

  TDNN_DEVICE void compute(Index block) const {
    const Index start = block * kBlock + arch::lane() * kRun;
    const int before = shared_steps ? shared_steps[block] : 0;
    Vec<float, kRun> g[kRuns];
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      const Index first = start + r * kRun * arch::kLanes;
      g[r] = load_elements<kRun>(gradients + first, n_valid(first, n_params));
    }
    int n_touched[kRuns] = {}, n_in_lane = 0;
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      const int n_decayed = n_valid(start + r * kRun * arch::kLanes, n_dense);
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) n_touched[r] += i < n_decayed || g[r][i] != 0;
      n_in_lane += n_touched[r];
    }
    if (!arch::ballot(n_in_lane > 0)) return;

    const bool is_whole = shared_steps && !arch::ballot(n_in_lane < kRuns * kRun);
    const bool was_level = before > 0;
    const unsigned shared = was_level ? before : 0u - before;
    const int leader = is_whole && !was_level ? steps[block * kBlock] : 0;
    bool differs = false;
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      const Index first = start + r * kRun * arch::kLanes;
      if (!n_touched[r] && !was_level) continue;
      auto own = load_elements<kRun>(steps + first, was_level ? 0 : n_valid(first, n_params));
      update_run(first, g[r], own, shared);
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) differs |= own[i] != next_count(leader);
      if (!is_whole) store_elements(steps + first, own, n_valid(first, n_params));
    }
    if (!is_whole && !was_level) return;
    const bool is_level = is_whole && !arch::ballot(differs);
    if (arch::lane() > 0) return;
    shared_steps[block] = is_level   ? next_count(leader + shared)
                          : is_whole ? -next_count(shared)
                                     : -before;
  }
};

}  // namespace tdnn::kernels
