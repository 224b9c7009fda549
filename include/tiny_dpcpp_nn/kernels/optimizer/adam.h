// One step of Adam that skips the table entries with no gradient.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/encoding/runs.h"
#include "tiny_dpcpp_nn/kernels/optimizer/args.h"

namespace tdnn::kernels {

// 1 - beta^steps
TDNN_DEVICE float bias_correction(float log_beta, int steps) {
  return -arch::expm1(log_beta * steps);
}

struct Adam {
  using Args = AdamArgs;
  static constexpr int kThreads = kAdamThreads;
  static constexpr int kMinGroups = 4;
  static constexpr int kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int first = (arch::group() * kThreads + arch::thread()) * kAdamRun;
    const int n_valid = args.n_params - first;
    if (n_valid <= 0) return;
    const auto gradients = load_elements<kAdamRun>(args.gradients + first, n_valid);
    bool is_touched = first < args.n_dense;
    TDNN_UNROLL
    for (int i = 0; i < kAdamRun; i++) is_touched |= gradients[i] != 0;
    if (!is_touched) return;

    auto params = load_elements<kAdamRun>(args.params + first, n_valid);
    auto means = load_elements<kAdamRun>(args.first_moments + first, n_valid);
    auto squares = load_elements<kAdamRun>(args.second_moments + first, n_valid);
    auto steps = load_elements<kAdamRun>(args.steps + first, n_valid);
    TDNN_UNROLL
    for (int i = 0; i < kAdamRun; i++) {
      const bool is_dense = first + i < args.n_dense;
      if (!is_dense && gradients[i] == 0) continue;
      const float gradient = is_dense ? gradients[i] + args.l2_reg * params[i] : gradients[i];
      means[i] = args.beta1 * means[i] + (1 - args.beta1) * gradient;
      squares[i] = args.beta2 * squares[i] + (1 - args.beta2) * gradient * gradient;
      if (steps[i] < 0x7fffffff) steps[i]++;
      const float rate = args.learning_rate *
                         arch::sqrt(bias_correction(args.log_beta2, steps[i])) /
                         bias_correction(args.log_beta1, steps[i]);
      params[i] -= rate * means[i] / (arch::sqrt(squares[i]) + args.epsilon);
    }
    store_elements(args.params + first, params, n_valid);
    store_elements(args.first_moments + first, means, n_valid);
    store_elements(args.second_moments + first, squares, n_valid);
    store_elements(args.steps + first, steps, n_valid);
  }
};

}  // namespace tdnn::kernels
