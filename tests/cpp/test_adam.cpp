#include <cmath>

#include "harness.h"

namespace tdnn::test {

struct AdamState {
  Doubles params, first, second;
  std::vector<int> steps;
};

void reference_step(const AdamStep& s, AdamState& state) {
  for (Index i = 0; i < s.n_params; ++i) {
    double g = s.gradients[i];
    if (i >= s.n_dense && g == 0) continue;
    if (i < s.n_dense) g += s.l2_reg * state.params[i];
    const int k = ++state.steps[i];
    const double m = state.first[i] = s.beta1 * state.first[i] + (1. - s.beta1) * g;
    const double v = state.second[i] = s.beta2 * state.second[i] + (1. - s.beta2) * g * g;
    state.params[i] -= s.learning_rate * std::sqrt(1 - std::pow(s.beta2, k)) /
                       (1 - std::pow(s.beta1, k)) * m / (std::sqrt(v) + s.epsilon);
  }
}

TEST(adam_follows_its_formula) {
  for (const auto& backend : backends()) {
    for (int n : {1, 16, 37, 1000, 40001}) {
      current_case = std::to_string(n) + " parameters, " + backend->description();
      const Floats start = draw_floats(n, -1, 1), zeros(n);
      Buffer params(1, n, start), first(1, n, zeros), second(1, n, zeros);
      std::vector<int> steps(n);
      for (int& count : steps) count = draw_from({0, 0, 3, 500, 1 << 30});
      AdamState expected{{start.begin(), start.end()}, Doubles(n), Doubles(n), steps};
      AdamStep step{n,
                    n / 3,
                    params.data(),
                    nullptr,
                    first.data(),
                    second.data(),
                    steps.data(),
                    0.1f,
                    n == 37 ? 0 : 0.9f,
                    0.999f,
                    1e-8f,
                    0.01f};
      for (int i = 0; i < 3; ++i) {
        Floats gradients = draw_floats(n, -1, 1);
        for (int k = 0; k < n; ++k) gradients[k] *= float(k / 50 % 3 != i && draw_int(0, 3));
        step.gradients = gradients.data();
        backend->adam_step(step, {nullptr, nullptr, 2});
        reference_step(step, expected);
      }
      check_close("params", params.values(), expected.params, 2e-6);
      check_close("first moments", first.values(), expected.first, 1e-6);
      check_close("second moments", second.values(), expected.second, 1e-6);
      CHECK(steps == expected.steps);
    }
  }
}

}  // namespace tdnn::test
