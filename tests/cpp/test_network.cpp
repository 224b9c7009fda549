#include "compare.h"
#include "reference.h"

namespace tdnn::test {

void compare_network(const NetworkSpec& s, Index n_rows, int n_threads) {
  current_case = describe(s);
  compare(s, {n_rows, n_threads, draw_floats(5 * s.n_inputs, -1, 1), draw_params(s)});
}

TEST(network_activation_pairs) {
  constexpr int kN = int(Activation::elu) + 1;
  for (int pair = 0; pair < kN * kN; ++pair) {
    compare_network({draw_int(1, 17), draw_int(2, 5), draw_int(5, 12), 2, Activation(pair / kN),
                     Activation(pair % kN), pair % 3 == 0},
                    draw_int(3, 19), 1);
  }
}

TEST(network_widths) {
  for (int width : {1, 16, 23, 32, 48, 64, 101, 128}) {
    for (Activation activation : {Activation::relu, Activation::softplus}) {
      compare_network({draw_from({3, 16, 32}), draw_from({1, 3, 16}), width, 2, activation,
                       Activation::none, draw_from({false, true})},
                      width > 64 ? 17 : 67, 1);
    }
  }
}

TEST(network_inputs_outputs_and_depths) {
  for (int i = 0; i < 24; ++i) {
    compare_network(
        {draw_from({1, 2, 4, 7, 15, 16, 17, 31, 63, 159}), draw_from({1, 3, 4, 15, 17, 33, 128}),
         draw_from({16, 20}), i % 6, draw_from({Activation::relu, Activation::tanh}),
         draw_from({Activation::none, Activation::sigmoid}), draw_from({false, true}),
         draw_from({0.f, 1.f})},
        draw_int(1, 70), 1);
  }
  compare_network({300, 200, 8, 1}, 21, 1);
  compare_network({256, 1, 32, 1}, 70, 1);
}

// These take the kernels that skip zeros, with every width of panel and of ragged end.
TEST(relu_networks) {
  for (int width = 16; width <= 128; width += 16) {
    for (int depth : {1, 2}) {
      compare_network(
          {draw_from({1, 7, 19, 32, 70}), draw_from({1, 3, 16, 21, 48}), width, depth,
           Activation::relu, draw_from({Activation::none, Activation::relu, Activation::sigmoid}),
           draw_from({false, true})},
          draw_int(60, 75), 1);
    }
  }
  compare_network({64, 64, 64, 3, Activation::relu, Activation::none, true}, 1003, 3);
}

// With so few rows the lanes of a product hold neurons.
TEST(tiny_batches) {
  for (int n_rows : {1, 2, 3, 4, 8}) {
    NetworkSpec spec{draw_from({2, 37}), draw_from({3, 35}), draw_from({32, 41}), 2};
    spec.activation = n_rows % 2 ? Activation::relu : Activation::tanh;
    spec.bias = n_rows > 2, spec.skip_layers = {1};
    compare_network(spec, n_rows, 1);
  }
}

TEST(networks_of_width_256) {
  for (Activation activation : {Activation::relu, Activation::sine}) {
    compare_network({19, 3, draw_from({208, 256}), 2, activation, Activation::none, true}, 9, 1);
  }
}

// With enough rows for backward to copy the weights, and with too few for the ReLU kernels.
void check_kept_products(const NetworkSpec& spec, DType dtype) {
  const Floats params = draw_params(spec);
  for (const auto& backend : backends(dtype)) {
    current_case = backend->description();
    const auto network = backend->network(spec, dtype);
    const Index n_rows = draw_from({5, 259});
    Buffer x(n_rows, spec.n_inputs, draw_floats(5 * spec.n_inputs, -1, 1)), y(n_rows, 2);
    Buffer kept(n_rows, network->n_kept(), {}, dtype);
    const Forward forward{n_rows, params.data(), x.matrix(), y.matrix()};
    with_workspace(network->workspace_bytes(forward, 2), 2, [&](const Context& context) {
      network->forward_keeping(forward, kept.matrix(), context);
    });
    const auto gradient = [&](bool is_kept) {
      Floats dparams(params.size());
      NetworkBackward call{
          {n_rows, params.data(), x.matrix(), y.matrix(), {}, {}, dparams.data(), {}}, {}};
      call.kept = kept.matrix(is_kept);
      run_backward(*network, call, 2);
      return dparams;
    };
    CHECK(kept.values().size() >= std::size_t(n_rows) * spec.width);
    CHECK(same_bits(gradient(true), gradient(false)));
  }
}

TEST(kept_products_change_no_gradient) {
  check_kept_products({130, 2, 144, 2, Activation::relu}, DType::float32);
  check_kept_products({130, 2, 144, 2, Activation::tanh}, DType::float32);
  check_kept_products({515, 2, 67, 2, Activation::relu, Activation::none, true}, DType::bfloat16);
}

TEST(skip_layers_and_factors) {
  for (int i = 0; i < 12; ++i) {
    NetworkSpec spec{draw_from({3, 16, 39}), draw_from({1, 16}), draw_from({20, 32, 64}), 3};
    spec.activation = draw_from({Activation::relu, Activation::softplus, Activation::sine});
    if (i % 2) spec.activation = Activation::relu;
    spec.bias = draw_from({false, true});
    spec.skip_layers = i % 3 ? std::vector{i % 3} : std::vector{1, 2};
    spec.softplus_beta = 3, spec.sine_omega = 2.5;
    compare_network(spec, draw_int(60, 75), 1);
  }
}

TEST(relu_network_with_few_zeros) {
  const NetworkSpec spec{16, 16, 80, 2, Activation::relu};
  current_case = "positive weights";
  compare(spec, {19, 1, draw_floats(5 * 16, 0, 1), draw_floats(spec.n_params(), 0, 0.05f)});
}

// One row at a time takes the kernels for any network.
TEST(skipping_zeros_changes_no_output) {
  for (int n_outputs : {3, 80}) {
    const NetworkSpec spec{21, n_outputs, 96, 3, Activation::relu, Activation::none, true};
    const int n_rows = 67;
    const Floats params = draw_params(spec);
    Floats x = draw_floats(n_rows * spec.n_inputs, -1, 1);
    for (const auto& backend : backends()) {
      current_case = backend->description();
      const auto network = backend->network(spec, DType::float32);
      const auto run = [&](int step) {
        Floats y(n_rows * n_outputs);
        for (int row = 0; row < n_rows; row += step) {
          run_forward(*network,
                      Forward{step,
                              params.data(),
                              {&x[row * spec.n_inputs], spec.n_inputs},
                              {&y[row * n_outputs], n_outputs}},
                      1);
        }
        return y;
      };
      CHECK(same_bits(run(n_rows), run(1)));
    }
  }
}

TEST(network_batch_sizes_and_threads) {
  const NetworkSpec spec{5, 3, 16, 2, Activation::silu, Activation::none, true};
  for (int n_rows : {0, 1, 2, 15, 16, 63, 64, 65, 127, 257}) compare_network(spec, n_rows, 2);
  for (int n_threads : {2, 3, 7}) compare_network(spec, 2003, n_threads);
}

// Through a network that is one weight of 1, so that each result is one activation's own.
TEST(activations_are_accurate_in_their_tails) {
  Floats z = draw_floats(300, -6, 6);
  for (float size : {0.01f, 0.3f, 30.f}) {
    for (float value : draw_floats(50, -size, size)) z.push_back(value);
  }
  for (int i = 1; i <= int(Activation::elu); ++i) {
    const NetworkSpec spec{1, 1, 16, 0, Activation::none, Activation(i), false, 0};
    Floats x = z, y(z.size() + 5), params(spec.n_params(), 1);
    for (float value : {-80.f, 60.f, 8191.f, -1e5f, 3e30f}) {
      x.push_back(spec.output_activation == Activation::sine ? value : std::fmod(value, 61.f));
    }
    for (const auto& backend : backends()) {
      current_case = "activation " + std::to_string(i) + ", " + backend->description();
      run_forward(*backend->network(spec, DType::float32),
                  Forward{Index(x.size()), params.data(), {x.data(), 1}, {y.data(), 1}}, 1);
      for (std::size_t k = 0; k < x.size(); ++k) {
        const double exact = activate(spec, spec.output_activation, x[k]).number();
        // Softplus rounds 10 z and GELU z^2, and their tails magnify that.
        const double ulps =
            4 + (spec.output_activation == Activation::softplus ? 5 * std::abs(x[k]) : 0) +
            (spec.output_activation == Activation::gelu && x[k] < 0 ? x[k] * x[k] / 2 : 0);
        const double floor = spec.output_activation == Activation::sine ? 1e-10 : 1e-29;
        if (std::abs(y[k] - exact) <= ulps * 0x1p-23 * std::abs(exact) + floor) continue;
        check(false, "inexact at " + std::to_string(x[k]));
      }
    }
  }
}

TEST(sigmoid_has_an_accurate_curvature_near_0) {
  const NetworkSpec spec{1, 1, 16, 0, Activation::none, Activation::sigmoid, false, 0};
  for (float size : {1e-5f, 0.01f, 0.3f}) {
    current_case = "sigmoid within " + std::to_string(size);
    compare(spec, {20, 1, draw_floats(20, -size, size), Floats(spec.n_params(), 1)});
  }
}

void check_that_a_nan_stays_in_its_row(const NetworkSpec& spec, DType dtype) {
  const int n_rows = 70, bad_row = 33;
  const Floats params = draw_params(spec), clean = draw_floats(n_rows, -1, 1);
  for (const auto& backend : backends(dtype)) {
    current_case = describe(spec) + ", " + backend->description();
    const auto network = backend->network(spec, dtype);
    // y, then dx.
    const auto run = [&](float value) {
      Floats x = clean, results(2 * n_rows);
      x[bad_row] = value;
      run_forward(*network, Forward{n_rows, params.data(), {x.data(), 1}, {results.data(), 1}}, 1);
      float one = 1;
      NetworkBackward call{
          {n_rows, params.data(), {x.data(), 1}, {&one, 0}, {}, {&results[n_rows], 1}, nullptr, {}},
          {}};
      run_backward(*network, call, 1);
      if (std::isnan(value)) CHECK(std::isnan(results[bad_row]));
      results[bad_row] = results[n_rows + bad_row] = 0;
      return results;
    };
    for (float value : {NAN, -NAN, INFINITY, -INFINITY, 3e38f})
      CHECK(same_bits(run(value), run(0)));
  }
}

TEST(network_keeps_a_nan_in_its_row) {
  for (int i = 0; i <= int(Activation::elu); ++i) {
    for (int width : {16, 64}) {
      check_that_a_nan_stays_in_its_row({1, 1, width, 2, Activation(i), Activation(i)},
                                        DType::float32);
    }
  }
  for (Activation activation : {Activation::relu, Activation::tanh}) {
    check_that_a_nan_stays_in_its_row({1, 1, 23, 2, activation}, DType::bfloat16);
  }
}

}  // namespace tdnn::test
