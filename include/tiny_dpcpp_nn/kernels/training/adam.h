// One step of Adam that skips the table entries with no gradient.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/runs.h"
#include "tiny_dpcpp_nn/kernels/operation.h"
#include "tiny_dpcpp_nn/kernels/training/adam_options.h"

namespace tdnn::kernels {

// As AdamStep. The CPU back end has a vectorised twin, in source/cpu/simd/adam.h.
//
// Reading and writing a count for each parameter would make a dense step move 9 words a parameter,
// where plain Adam moves 7. So each block of parameters also has a shared count s:
//   s > 0    every parameter of the block has taken s steps, and `steps` is out of date
//   s <= 0   a parameter has taken steps[i] - s
// A step that touches most of a block is counted in s, and the parameters that it leaves out
// subtract 1 from their own counts. So few counts are written, and none if it touches them all.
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
  AdamOptions options;
  // These are on the device, so that each replay of a graph reads them anew. Each may be null.
  const float* current_rate;  // replaces learning_rate, unless it is negative
  const float* found_inf;     // unless it is 0, the step is skipped
  const int* adabound_step;   // the optimizer's step, counted from 1
  float log_beta1, log_beta2;
  bool has_options;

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
    a.scalar("optimize_matrix_params", options.steps_dense);
    a.scalar("optimize_non_matrix_params", options.steps_tables);
    a.scalar("skip_zero_grad_non_matrix_params", options.skips_zeros);
    a.scalar("non_matrix_l2_reg", options.table_l2_reg);
    a.scalar("non_matrix_learning_rate_factor", options.table_rate_factor);
    a.scalar("gradient_clipping_magnitude", options.max_gradient);
    a.scalar("relative_decay", options.relative_decay);
    a.scalar("absolute_decay", options.absolute_decay);
    a.scalar("clipping_magnitude", options.max_weight);
    a.optional("adabound_step", adabound_step);
    a.optional("current_rate", current_rate);
    a.optional("found_inf", found_inf);
    a.require(n_dense >= 0 && n_dense <= n_params,
              "n_dense must be from 0 to the number of parameters");
    take_logarithms();
    const AdamOptions& o = options;
    has_options = !(o.steps_dense && o.steps_tables && o.skips_zeros) || o.table_l2_reg ||
                  o.table_rate_factor != 1 || o.max_gradient || o.relative_decay ||
                  o.absolute_decay || o.max_weight || adabound_step;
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

  TDNN_DEVICE bool is_skipped() const { return found_inf && *found_inf != 0; }

  TDNN_DEVICE float rate() const {
    return current_rate && !(*current_rate < 0) ? *current_rate : learning_rate;
  }

  TDNN_DEVICE AdamBounds bounds() const {
    if (!adabound_step) return {};
    const float progress = (1 - beta2) * float(*adabound_step);
    return {0.1f - 0.1f / (progress + 1), 0.1f + 0.1f / progress};
  }

  TDNN_DEVICE float bias_correction(int count) const {
    return arch::sqrt(-arch::expm1(log_beta2 * count)) / -arch::expm1(log_beta1 * count);
  }

  // A NaN stays.
  static TDNN_DEVICE float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
  }

  // One parameter's step. `rate` includes the bias correction.
  template <bool kHasOptions>
  TDNN_DEVICE void update(float& w, float& mean, float& square, float g, float rate,
                          bool is_dense) const {
    const AdamOptions& o = options;
    if (is_dense || kHasOptions) g += (is_dense ? l2_reg : o.table_l2_reg) * w;
    if (kHasOptions && o.max_gradient) g = clamp(g, -o.max_gradient, o.max_gradient);
    mean = beta1 * mean + (1 - beta1) * g;
    square = beta2 * square + (1 - beta2) * g * g;
    const float divisor = arch::sqrt(square) + epsilon;
    if constexpr (kHasOptions) {
      if (!is_dense) rate *= o.table_rate_factor;
      const AdamBounds b = bounds();
      const float factor = b.high ? clamp(rate / divisor, b.low, b.high) : rate / divisor;
      const float decay = o.relative_decay * w + o.absolute_decay * float((w > 0) - (w < 0));
      w -= factor * mean + rate * decay;
      if (o.max_weight) w = clamp(w, -o.max_weight, o.max_weight);
    } else {
      w -= rate * mean / divisor;
    }
  }

  // How many of a block's parameters lie before `end`.
  static TDNN_DEVICE int n_before(Index end, Index block) {
    const Index n = end - block * kBlock;
    return n < kBlock ? n > 0 ? n : 0 : kBlock;
  }

  // Steps the parameters of a run that have a bit in `touched`. The first `n` of the run exist, and
  // the first `n_in_network` are dense. A parameter's count is its `own` plus `shared`.
  template <bool kHasOptions>
  TDNN_DEVICE void update_run(Index first, int touched, int n, int n_in_network,
                              const Vec<int, kRun>& own, unsigned shared, float rate) const {
    const auto g = load_elements<kRun>(gradients + first, n);
    auto weights = load_elements<kRun>(params + first, n);
    auto means = load_elements<kRun>(first_moments + first, n);
    auto squares = load_elements<kRun>(second_moments + first, n);
    int last_count = 0;
    float corrected = 0;
    TDNN_UNROLL
    for (int i = 0; i < kRun; i++) {
      if (!(touched >> i & 1)) continue;
      const int count = next_count(own[i] + shared);
      if (count != last_count) corrected = rate * bias_correction(last_count = count);
      update<kHasOptions>(weights[i], means[i], squares[i], g[i], corrected, i < n_in_network);
    }
    store_elements(params + first, weights, n);
    store_elements(first_moments + first, means, n);
    store_elements(second_moments + first, squares, n);
  }

  TDNN_DEVICE void compute(Index block) const {
    has_options ? update_block<true>(block) : update_block<false>(block);
  }

  template <bool kHasOptions>
  TDNN_DEVICE void update_block(Index block) const {
    const Index start = block * kBlock + arch::lane() * kRun;
    const int n = n_before(n_params, block) - arch::lane() * kRun;
    const int n_in_network = n_before(n_dense, block) - arch::lane() * kRun;
    const int before = shared_steps ? shared_steps[block] : 0;
    const float step_rate = rate();
    Vec<float, kRun> g[kRuns];
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      g[r] = load_elements<kRun>(gradients + start + r * kPitch, n - r * kPitch);
    }
    if (is_skipped()) return;
    const AdamOptions o = kHasOptions ? options : AdamOptions{};
    unsigned touched = 0;  // a bit for each of the lane's parameters
    int n_in_lane = 0;
    TDNN_UNROLL
    for (int r = 0; r < kRuns; r++) {
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) {
        const int at = r * kPitch + i;
        const bool is_touched = at < n_in_network
                                    ? o.steps_dense
                                    : o.steps_tables && (o.skips_zeros ? g[r][i] != 0 : at < n);
        n_in_lane += is_touched;
        touched |= unsigned(is_touched) << (r * kRun + i);
      }
    }
    if (!arch::ballot(n_in_lane > 0)) return;

    const int n_sharing = shared_steps ? arch::sum_lanes(n_in_lane) : 0;
    const bool is_whole = n_sharing == kBlock, is_shared = n_sharing >= kMost;
    const bool had_one_count = before > 0;
    const unsigned shared = had_one_count ? before : 0u - before;
    const int first_count = is_whole && !had_one_count ? steps[block * kBlock] : 0;
    bool differs = false;
    // Unrolled, or with the gradients kept from above, this spills on Arc A.
    TDNN_NO_UNROLL
    for (int r = 0; r < kRuns; r++) {
      const Index first = start + r * kPitch;
      const int in_run = touched >> r * kRun & kWholeRun, n_left = n - r * kPitch;
      const bool is_changed = !is_whole && (had_one_count || in_run != (is_shared ? kWholeRun : 0));
      if (!in_run && !is_changed) continue;
      auto own = load_elements<kRun>(steps + first, had_one_count ? 0 : n_left);
      if (in_run) {
        update_run<kHasOptions>(first, in_run, n_left, n_in_network - r * kPitch, own, shared,
                                step_rate);
      }
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) {
        differs |= own[i] != first_count;
        if (own[i] != int(kMaxCount)) own[i] += (in_run >> i & 1) - is_shared;
      }
      if (is_changed) store_elements(steps + first, own, n_left);
    }
    if (!is_shared && !had_one_count) return;
    const bool has_one_count = is_whole && !arch::ballot(differs);
    if (arch::lane() > 0) return;
    shared_steps[block] = has_one_count ? next_count(first_count + shared)
                          : is_shared   ? -next_count(shared)
                                        : -before;
  }
};

}  // namespace tdnn::kernels
