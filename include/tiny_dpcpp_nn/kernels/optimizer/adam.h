// One step of Adam that skips the table entries with no gradient.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/runs.h"
#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

// As AdamStep. The CPU back end has a vectorised twin, in source/cpu/simd/adam.h.
struct Adam : PerThread<Adam> {
  static constexpr int kRun = 4;  // the parameters of one item

  Index n_params, n_dense;
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;
  float learning_rate, beta1, beta2, epsilon, l2_reg;
  float log_beta1, log_beta2;

  template <class Arguments>
  void describe(Arguments& a) {
    a.update("params", params, n_params);
    a.input("gradients", gradients, n_params);
    a.update("first_moments", first_moments, n_params);
    a.update("second_moments", second_moments, n_params);
    a.update("steps", steps, n_params);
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

  Index n_items() const { return (n_params + kRun - 1) / kRun; }
  Index item_cost() const { return 32 * kRun; }

  // 1 - beta^steps
  static TDNN_DEVICE float bias_correction(float log_beta, int steps) {
    return -arch::expm1(log_beta * steps);
  }

  TDNN_DEVICE void compute(Index item) const {
    const Index first = item * kRun;
    const int n_valid = n_params - first < kRun ? n_params - first : kRun;
    const auto g = load_elements<kRun>(gradients + first, n_valid);
    bool is_touched = first < n_dense;
    TDNN_UNROLL
    for (int i = 0; i < kRun; i++) is_touched |= g[i] != 0;
    if (!is_touched) return;

    auto weights = load_elements<kRun>(params + first, n_valid);
    auto means = load_elements<kRun>(first_moments + first, n_valid);
    auto squares = load_elements<kRun>(second_moments + first, n_valid);
    auto counts = load_elements<kRun>(steps + first, n_valid);
    TDNN_UNROLL
    for (int i = 0; i < kRun; i++) {
      const bool is_dense = first + i < n_dense;
      if (!is_dense && g[i] == 0) continue;
      const float gradient = is_dense ? g[i] + l2_reg * weights[i] : g[i];
      means[i] = beta1 * means[i] + (1 - beta1) * gradient;
      squares[i] = beta2 * squares[i] + (1 - beta2) * gradient * gradient;
      if (counts[i] < 0x7fffffff) counts[i]++;
      const float rate = learning_rate * arch::sqrt(bias_correction(log_beta2, counts[i])) /
                         bias_correction(log_beta1, counts[i]);
      weights[i] -= rate * means[i] / (arch::sqrt(squares[i]) + epsilon);
    }
    store_elements(params + first, weights, n_valid);
    store_elements(first_moments + first, means, n_valid);
    store_elements(second_moments + first, squares, n_valid);
    store_elements(steps + first, counts, n_valid);
  }
};

}  // namespace tdnn::kernels
