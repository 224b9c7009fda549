#include "compare.h"
#include "reference.h"
#include "tiny_dpcpp_nn/derivatives.h"

namespace tdnn::test {
namespace {

// Values, first derivatives and second derivatives, laid out as in an Expansion.
struct Drawn {
  Floats parts[3];
};
struct Exact {
  Doubles y[3], dx[3], dparams;
};

// Follows the curve x + t first + t^2 second / 2. A second derivative is a central difference of
// first ones, which float64 gives to 1e-8.
Exact follow_curves(const NetworkSpec& spec, const Floats& weights, int n_rows, int n_directions,
                    const Drawn& x, const Drawn& dy) {
  constexpr double kStep = 1e-5;
  tape.resize(1);
  Jets params;
  for (float value : weights) params.emplace_back(leaf(value));
  std::vector<Var> inputs[3];
  for (int part = 0; part < 3; ++part) {
    for (float value : x.parts[part]) inputs[part].push_back(leaf(value));
  }
  Exact exact;
  Var total;
  const auto add = [&](int part, Var y) {
    total = total + y * dy.parts[part][exact.y[part].size()];
    exact.y[part].push_back(y.value);
  };
  for (int curve = 0; curve < n_rows * n_directions; ++curve) {
    const auto at = [&](double t) {
      Jets point;
      for (int i = 0; i < spec.n_inputs; ++i) {
        const Var start = inputs[0][curve / n_directions * spec.n_inputs + i];
        const Var first = inputs[1][curve * spec.n_inputs + i];
        const Var second = inputs[2][curve * spec.n_inputs + i];
        point.emplace_back(start + first * t + second * (t * t / 2), first + second * t);
      }
      return evaluate(spec, params, point);
    };
    const Jets before = at(-kStep), here = at(0), after = at(kStep);
    for (int i = 0; i < spec.n_outputs; ++i) {
      if (curve % n_directions == 0) add(0, here[i].value);
      add(1, here[i].tangent);
      add(2, (after[i].tangent + before[i].tangent * -1) * (0.5 / kStep));
    }
  }
  const Doubles of = gradients(total);
  for (const Jet& param : params) exact.dparams.push_back(of[param.value.node]);
  for (int part = 0; part < 3; ++part) {
    for (const Var& input : inputs[part]) exact.dx[part].push_back(of[input.node]);
  }
  return exact;
}

struct Buffers {
  Buffer parts[3];

  Buffers(int n_rows, int n_directions, int n, const Drawn& values = {})
      : parts{{n_rows, n, values.parts[0]},
              {n_rows, n * n_directions, values.parts[1]},
              {n_rows, n * n_directions, values.parts[2]}} {}
  Expansion expansion() { return {parts[0].matrix(), parts[1].matrix(), parts[2].matrix()}; }
};

void compare_derivatives(const NetworkSpec& spec, int n_rows, int n_directions, bool is_laplacian,
                         DType dtype = DType::float32) {
  const auto draw = [&](int n) {
    const Index n_values = n_rows * n;
    return Drawn{{draw_floats(n_values, -1, 1), draw_floats(n_values * n_directions, -1, 1),
                  draw_floats(n_values * n_directions, -1, 1)}};
  };
  const Floats params = round_to(dtype, draw_params(spec));
  Drawn x_values = draw(spec.n_inputs), dy_values = draw(spec.n_outputs);
  // The last row stays as drawn, so that its tile has gradients that differ by direction.
  for (int i = 0; is_laplacian && i < (n_rows - 1) * n_directions * spec.n_outputs; ++i) {
    if (i / spec.n_outputs % n_directions)
      dy_values.parts[2][i] = dy_values.parts[2][i - spec.n_outputs];
  }
  const Exact exact = follow_curves(spec, params, n_rows, n_directions, x_values, dy_values);
  for (const auto& backend : backends(dtype)) {
    current_case =
        "activation " + std::to_string(int(spec.activation)) + ", " + backend->description();
    const auto derivatives = backend->derivatives(spec, dtype);
    Buffers x(n_rows, n_directions, spec.n_inputs, x_values),
        dx(n_rows, n_directions, spec.n_inputs);
    Buffers dy(n_rows, n_directions, spec.n_outputs, dy_values),
        y(n_rows, n_directions, spec.n_outputs);
    Buffer dparams(1, params.size());
    const DerivativesCall call{n_rows, params.data(), 2, n_directions, x.expansion()};
    run_forward(*derivatives, DerivativesForward{call, y.expansion()}, 2);
    run_backward(*derivatives,
                 DerivativesBackward{call, dy.expansion(), dx.expansion(), dparams.data()}, 2);
    for (int part = 0; part < 3; ++part) {
      check_close("part " + std::to_string(part) + " of y", y.parts[part].values(), exact.y[part],
                  tolerance(dtype));
      check_close("part " + std::to_string(part) + " of dx", dx.parts[part].values(),
                  exact.dx[part], tolerance(dtype));
    }
    check_close("dparams of derivatives", dparams.values(), exact.dparams, tolerance(dtype));
  }
}

}  // namespace

TEST(derivatives_of_smooth_activations) {
  for (int i = int(Activation::silu); i <= int(Activation::gelu); ++i) {
    NetworkSpec spec{draw_int(1, 9), draw_int(1, 3), draw_int(5, 10), 2,
                     Activation(i),  Activation(i),  i % 2 == 0};
    spec.sine_omega = spec.softplus_beta = 2;
    if (i % 3 == 0) spec.skip_layers = {1};
    compare_derivatives(spec, draw_from({1, 17, 35}), 1 + i % 6, false);
  }
}

TEST(gradients_of_a_laplacian) {
  for (int n_directions : {2, 3, 5}) {
    NetworkSpec spec{3, 2, 6, 2, Activation::tanh, Activation::sigmoid, true};
    spec.skip_layers = {1};
    compare_derivatives(spec, 35, n_directions, true);
  }
}

TEST(bfloat16_derivatives) {
  for (int n_directions : {1, 2, 5}) {
    NetworkSpec spec{3, 2, 5 + 7 * n_directions, 2, Activation::tanh, Activation::none, true};
    if (n_directions == 2) spec.skip_layers = {1};
    compare_derivatives(spec, n_directions == 5 ? 3 : 35, n_directions, n_directions == 2,
                        DType::bfloat16);
  }
}

TEST(malformed_calls_for_derivatives) {
  const auto derivatives = backends()[0]->derivatives({2, 1, 16, 1}, DType::float32);
  float value = 0;
  const auto run = [&](int order, int n_directions) {
    run_forward(*derivatives,
                DerivativesForward{{1, &value, order, n_directions, {{&value}, {}, {}}}, {}}, 1);
  };
  check_throws("order", [&] { run(3, 2); });
  check_throws("n_directions", [&] { run(2, 0); });
  check_throws("n_directions", [&] { run(2, 3); });
}

}  // namespace tdnn::test
