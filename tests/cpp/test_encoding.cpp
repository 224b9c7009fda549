#include <cmath>

#include "compare.h"

namespace tdnn::test {

EncodingPart make_part(EncodingKind kind, int first_input, int n_inputs, int count) {
  EncodingPart part;
  part.kind = kind;
  part.first_input = first_input;
  part.n_inputs = n_inputs;
  part.count = count;
  part.scale = 1.5f;
  part.offset = -0.25f;
  return part;
}

EncodingSpec every_kind() {
  EncodingPart grid = make_grid(2, 2, 3, 64, Interpolation::smoothstep);
  grid.first_input = 1;
  return concatenate(5, {make_part(EncodingKind::frequency, 0, 2, 3), grid,
                         make_part(EncodingKind::constant, 0, 0, 3),
                         make_part(EncodingKind::spherical_harmonics, 1, 3, 3),
                         make_part(EncodingKind::one_blob, 3, 1, 4),
                         make_grid(3, 4, 3, 100, Interpolation::linear, true),
                         make_part(EncodingKind::triangle_wave, 2, 2, 5),
                         make_part(EncodingKind::identity, 0, 2, 0)});
}

void compare_encoding(const std::string& name, const EncodingSpec& spec, Index n_rows,
                      int n_threads = 1, float low = 0, float high = 1, int period = 37) {
  current_case = name;
  compare(spec, {n_rows, n_threads, draw_floats(period * spec.n_inputs, low, high),
                 draw_floats(spec.n_params(), -1, 1)});
}

TEST(fixed_encodings) {
  for (EncodingKind kind : {EncodingKind::constant, EncodingKind::identity, EncodingKind::frequency,
                            EncodingKind::triangle_wave, EncodingKind::one_blob}) {
    for (int count : {1, 5, 16}) {
      const int n_inputs = draw_int(1, 5);
      compare_encoding("kind " + std::to_string(int(kind)) + " of " + std::to_string(count),
                       concatenate(n_inputs, {make_part(kind, 0, n_inputs, count)}),
                       draw_int(30, 150), 1, -1.3f, 2.1f);
    }
  }
  for (int degree = 1; degree <= 8; ++degree) {
    compare_encoding("harmonics " + std::to_string(degree),
                     concatenate(3, {make_part(EncodingKind::spherical_harmonics, 0, 3, degree)}),
                     70);
  }
}

TEST(grids) {
  for (int n_inputs = 1; n_inputs <= 4; ++n_inputs) {
    for (int n_features : {1, 2, 4, 8}) {
      for (int interpolation = 0; interpolation < 3; ++interpolation) {
        const bool tiled = draw_int(0, 2) == 0, outside = draw_int(0, 1);
        const unsigned n_entries = (4u << 2 * n_inputs) - (tiled ? 3 : 0);
        compare_encoding("grid " + std::to_string(100 * n_inputs + 10 * n_features + interpolation),
                         concatenate(n_inputs, {make_grid(n_inputs, n_features, 4, n_entries,
                                                          Interpolation(interpolation), tiled)}),
                         draw_int(11, 80), 1, outside ? -3 : 0, outside ? 3 : 1, 11);
      }
    }
  }
}

TEST(grid_cells_wrap_at_32_bits) {
  compare_encoding("huge inputs", concatenate(2, {make_grid(2, 2, 4, 64)}), 37, 1, -2e9f, 2e9f);
}

TEST(composites) {
  for (int n_rows : {0, 1, 64, 331}) compare_encoding("every kind", every_kind(), n_rows, 2);
  compare_encoding(
      "second order",
      concatenate(4, {make_part(EncodingKind::identity, 1, 2, 0),
                      make_grid(3, 2, 3, 256, Interpolation::smoothstep),
                      make_part(EncodingKind::constant, 0, 0, 2), make_grid(2, 1, 2, 32)}),
      1500, 3);
}

// The coarse levels are split by rows and the fine ones by entries.
TEST(grid_with_more_threads_than_levels) {
  for (int n_threads : {2, 8}) {
    compare_encoding("3 levels", concatenate(4, {make_grid(4, 2, 3, 1 << 14)}), 701, n_threads);
  }
}

TEST(grid_too_large_for_the_cache) {
  compare_encoding("level by level", concatenate(3, {make_grid(3, 8, 5, 1 << 15)}), 523, 2);
}

TEST(encoding_keeps_wild_inputs_in_their_row) {
  const EncodingSpec spec = every_kind();
  const int n_rows = 70, bad_row = 18, n_inputs = spec.n_inputs, n_outputs = spec.n_outputs();
  const Floats clean = draw_floats(n_rows * n_inputs, 0, 1);
  Buffer params(1, spec.n_params(), draw_floats(spec.n_params(), -1, 1));
  Buffer dy(n_rows, n_outputs, draw_floats(n_outputs, -1, 1));
  for (const auto& backend : backends()) {
    current_case = backend->description();
    const auto encoding = backend->encoding(spec, DType::float32);
    // y, then dx, less the bad row.
    const auto run = [&](float value) {
      Floats inputs = clean;
      std::fill_n(&inputs[bad_row * n_inputs], n_inputs, value);
      Buffer x(n_rows, n_inputs, inputs), y(n_rows, n_outputs), dx(n_rows, n_inputs),
          dparams(1, spec.n_params());
      run_forward(*encoding, Forward{n_rows, params.data(), x.matrix(), y.matrix()}, 1);
      run_backward(
          *encoding,
          EncodingBackward{
              {n_rows, params.data(), x.matrix(), dy.matrix(), {}, dx.matrix(), dparams.data(), {}},
              {}},
          1);
      dparams.values();
      Floats results = y.values(), gradient = dx.values();
      std::fill_n(&results[bad_row * n_outputs], n_outputs, 0.f);
      std::fill_n(&gradient[bad_row * n_inputs], n_inputs, 0.f);
      results.insert(results.end(), gradient.begin(), gradient.end());
      return results;
    };
    for (float value : {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e10f, -1e7f}) {
      CHECK(same_bits(run(value), run(0)));
    }
  }
}

TEST(encoded_network_equals_its_two_halves) {
  for (const EncodingSpec& encoding :
       {every_kind(), concatenate(3, {make_grid(3, 8, 5, 1 << 15)})}) {
    const NetworkSpec network{encoding.n_outputs(), 3, 16, 1};
    const Floats params = draw_floats(network.n_params() + encoding.n_params(), -1, 1);
    for (const auto& backend : backends()) {
      current_case = backend->description();
      const int n = draw_int(600, 700), n_features = network.n_inputs;
      Buffer x(n, encoding.n_inputs, draw_floats(n * encoding.n_inputs, 0, 1));
      Buffer features(n, n_features), y(n, 3);
      run_forward(*backend->encoding(encoding, DType::float32),
                  Forward{n, &params[network.n_params()], x.matrix(), features.matrix()}, 1);
      run_forward(*backend->network(network, DType::float32),
                  Forward{n, params.data(), features.matrix(), y.matrix()}, 1);
      for (bool keep : {false, true}) {
        Buffer kept(n, n_features), fused(n, 3);
        run_forward(
            *backend->encoded_network(encoding, network, DType::float32),
            EncodedForward{{n, params.data(), x.matrix(), fused.matrix()}, kept.matrix(keep)}, 3);
        CHECK(same_bits(fused.values(), y.values()));
        if (keep) CHECK(same_bits(kept.values(), features.values()));
      }
    }
  }
}

}  // namespace tdnn::test
