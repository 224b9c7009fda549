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
// A step that touches most of a block counts there, and the others take 1 from their own. So few
// counts are written, and none if it touches them all.
struct Adam : PerSubGroup<Adam> {
  static constexpr bool kHasCpuTwin = true;
  static constexpr int kBlock = 256;  // the parameters of one item
  static constexpr int kMost = kBlock * 3 / 4;
  static constexpr int kRun = 4;                      // that a lane loads at once
  static constexpr int kPitch = kRun * arch::kLanes;  // from one of its runs to the next
  static constexpr int kRuns = kBlock / kPitch;
  static constexpr int kWholeRun = (1 << kRun) - 1;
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

  // How many of a block's parameters lie before `end`.
  static TDNN_DEVICE int n_before(Index end, Index block) {
    const Index n = end - block * kBlock;
    return n < kBlock ? n > 0 ? n : 0 : kBlock;
  }

  // `own` holds the run's own counts, and `shared` is added to them. Of its parameters, the first
  // `n` exist and the first `n_decayed` are dense.
  TDNN_DEVICE void update_run(Index first, int n, int n_decayed, const Vec<int, kRun>& own,
                              unsigned shared) const {
    const auto g = load_elements<kRun>(gradients + first, n);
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
      weights[i] -= rate * means[i] / (arch::sqrt(squares[i]) + epsilon);
    }
    store_elements(params + first, weights, n);
    store_elements(first_moments + first, means, n);
    store_elements(second_moments + first, squares, n);
  }

  TDNN_DEVICE void compute(Index block) const {
    const Index start = block * kBlock + arch::lane() * kRun;
    const int n = n_before(n_params, block) - arch::lane() * kRun;
    const int n_decayed = n_before(n_dense, block) - arch::lane() * kRun;
    const int before = shared_steps ? shared_steps[block] : 0;
    Vec<float, kRun> g[kRuns];
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      g[r] = load_elements<kRun>(gradients + start + r * kPitch, n - r * kPitch);
    }
    unsigned touched = 0;  // a bit for each of the lane's parameters
    int n_in_lane = 0;
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) {
        const bool is_touched = r * kPitch + i < n_decayed || g[r][i] != 0;
        n_in_lane += is_touched;
        touched |= unsigned(is_touched) << (r * kRun + i);
      }
    }
    if (!arch::ballot(n_in_lane > 0)) return;

    const int n_sharing = shared_steps ? arch::sum_lanes(n_in_lane) : 0;
    const bool is_whole = n_sharing == kBlock, is_shared = n_sharing >= kMost;
    const bool was_level = before > 0;
    const unsigned shared = was_level ? before : 0u - before;
    const int leader = is_whole && !was_level ? steps[block * kBlock] : 0;
    bool differs = false;
    // Unrolled, or with the gradients kept from above, this spills on Arc A.
    TDNN_NO_UNROLL
    for (int r = 0; r < kRuns; r++) {
      const Index first = start + r * kPitch;
      const int in_run = touched >> r * kRun & kWholeRun;
      const bool is_changed = !is_whole && (was_level || in_run != (is_shared ? kWholeRun : 0));
      if (!in_run && !is_changed) continue;
      auto own = load_elements<kRun>(steps + first, was_level ? 0 : n - r * kPitch);
      if (in_run) update_run(first, n - r * kPitch, n_decayed - r * kPitch, own, shared);
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) {
        differs |= own[i] != leader;
        if (own[i] != int(kMaxCount)) own[i] += (in_run >> i & 1) - is_shared;
      }
      if (is_changed) store_elements(steps + first, own, n - r * kPitch);
    }
    if (!is_shared && !was_level) return;
    const bool is_level = is_whole && !arch::ballot(differs);
    if (arch::lane() > 0) return;
    shared_steps[block] = is_level    ? next_count(leader + shared)
                          : is_shared ? -next_count(shared)
                                      : -before;
  }
};

}  // namespace tdnn::kernels
