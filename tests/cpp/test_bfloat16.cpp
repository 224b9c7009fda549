// Networks whose products are in bfloat16: on the processor's instructions, and on their emulation.
#include <cmath>

#include "compare.h"

namespace tdnn::test {

void compare_in_bfloat16(const NetworkSpec& s, Index n_rows, int n_threads = 1, int period = 5) {
  current_case = describe(s);
  const DType dtype = DType::bfloat16;
  compare(s, {n_rows, n_threads, round_to(dtype, draw_floats(period * s.n_inputs, -1, 1)),
              round_to(dtype, draw_params(s)), dtype});
}

TEST(bfloat16_networks_with_ragged_blocks) {
  for (int i = 0; i < 12; ++i) {
    NetworkSpec spec{draw_from({1, 3, 8, 17, 32, 39}), draw_from({1, 3, 9, 16, 35}),
                     draw_from({7, 16, 33, 49, 64}), i % 4};
    spec.activation = i % 3 ? Activation::relu : draw_from({Activation::tanh, Activation::silu});
    spec.output_activation = draw_from({Activation::none, Activation::relu, Activation::sigmoid});
    spec.bias = draw_from({false, true});
    if (i % 4 > 1 && i > 3) spec.skip_layers = {1};
    compare_in_bfloat16(spec, draw_from({5, 17, 33, 70}));
  }
}

// These have longer tiles in backward.
TEST(bfloat16_wide_networks) {
  compare_in_bfloat16({3, 2, 72, 1, Activation::softplus, Activation::none, true}, 131);
  compare_in_bfloat16({3, 2, 130, 1}, 261);
  for (Activation activation : {Activation::relu, Activation::leaky_relu}) {
    compare_in_bfloat16({70, 3, 144, 2, activation}, 9, 1, 2);
  }
}

TEST(bfloat16_batch_sizes_and_threads) {
  const NetworkSpec spec{5, 3, 16, 2, Activation::silu, Activation::none, true};
  for (int n_rows : {0, 1, 16, 64}) compare_in_bfloat16(spec, n_rows, 2);
  compare_in_bfloat16({5, 3, 64, 1}, 700, 3);
}

// Each column is passed on by a weight of 1. Bounds on the error could not show what is rounded,
// and how, nor that the sums are float32.
TEST(bfloat16_rounds_factors_to_even_and_sums_in_float32) {
  const NetworkSpec spec{32, 32, 16, 0, Activation::none, Activation::none, true};
  Floats params(spec.n_params()), x = draw_floats(20 * 32, -9, 9);
  for (int i = 0; i < 32; ++i) params[33 * i] = 1 + 0x1p-9f, params[32 * 32 + i] = 0x1p-12f * i;
  x[1] = 1 + 0x1p-8f, x[2] = 1 + 0x3p-8f;
  for (const auto& backend : bfloat16_backends()) {
    current_case = backend->description();
    for (DType dtype : {DType::float32, DType::bfloat16}) {
      Floats expected = round_to(DType::bfloat16, x);
      for (std::size_t i = 0; i < x.size(); ++i) expected[i] += 0x1p-12f * (i % 32);
      Buffer inputs(20, 32, x, dtype), y(20, 32, {}, dtype);
      run_forward(*backend->network(spec, DType::bfloat16),
                  Forward{20, params.data(), inputs.matrix(), y.matrix()}, 1);
      CHECK(same_bits(y.values(), round_to(dtype, expected)));
    }
  }
}

TEST(bfloat16_network_after_an_encoding) {
  const EncodingSpec encoding = concatenate(2, {make_grid(2, 2, 5, 64)});
  const NetworkSpec network{10, 3, 32, 2};
  const int n_rows = 300;
  const Floats params = draw_floats(network.n_params() + encoding.n_params(), -1, 1);
  for (const auto& backend : bfloat16_backends()) {
    current_case = backend->description();
    Buffer x(n_rows, 2, draw_floats(2 * n_rows, 0, 1)), fused(n_rows, 3), apart(n_rows, 3);
    Buffer features(n_rows, 10, {}, DType::bfloat16), exact(n_rows, 10);
    run_forward(
        *backend->encoded_network(encoding, network, DType::bfloat16),
        EncodedForward{{n_rows, params.data(), x.matrix(), fused.matrix()}, features.matrix()}, 2);
    run_forward(*backend->encoding(encoding, DType::float32),
                Forward{n_rows, &params[network.n_params()], x.matrix(), exact.matrix()}, 1);
    run_forward(*backend->network(network, DType::bfloat16),
                Forward{n_rows, params.data(), features.matrix(), apart.matrix()}, 1);
    CHECK(same_bits(features.values(), round_to(DType::bfloat16, exact.values())));
    CHECK(same_bits(fused.values(), apart.values()));
  }
}

}  // namespace tdnn::test
