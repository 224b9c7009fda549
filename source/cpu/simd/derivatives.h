// A network's derivatives along some directions, and their backward pass.
//
// A line of a tile has a run of samples for each part: the values, their first derivatives along
// each direction, and then the second. So one product serves all parts. If a layer's products are
// z, u and w, its results and, from their gradients g0, g1 and g2, those of the products are:
//   f(z)               f' g0 + the sum over directions of f'' u g1 + (f''' u^2 + f'' w) g2
//   f' u               f' g1 + 2 f'' u g2
//   f'' u^2 + f' w     f' g2
// All are linear in w. So where g2 is the same along each direction, as under a Laplacian, backward
// carries one part with the sum of the second derivatives in place of them all.
#pragma once

#include "cpu/simd/network_forward.h"

namespace tdnn::cpu::TDNN_ISA {

class DerivativesTile {
 public:
  DerivativesTile(const NetworkJob& job, const DerivativesCall& call,
                  const DerivativesScratch& scratch, Index row, int n_rows, int first_direction)
      : job_(job),
        call_(call),
        s_(scratch),
        row_(row),
        n_rows_(n_rows),
        first_direction_(first_direction),
        n_directions_(min(scratch.max_directions, call.n_directions - first_direction)),
        n_columns_((1 + call.order * n_directions_) * kSamples),
        pitch_(scratch.pitch),
        last_(job.n_layers - 1) {}

  void forward(const Expansion& y) {
    load_inputs();
    go_forward();
    for_each_part(y, n_outputs(last_), [&](const Matrix& matrix, int offset) {
      store_tile({results(last_) + offset, pitch_}, n_rows_, n_outputs(last_), matrix, row_);
    });
  }

  void backward(const DerivativesBackward& call) {
    float* g = s_.passing[last_ % 2];
    load_parts(once(call.dy), n_outputs(last_), g);
    load_inputs();
    if (call_.order == 2 && are_seconds_alike(g)) merge_seconds();
    go_forward();
    const bool wants_dx = call.dx.values.data || call.dx.first.data || call.dx.second.data;
    const LineProducts layers(job_, pitch_, n_columns_, prefetches_);
    LineProducts::InputGradient dx{s_.dx};
    for (int i = last_; i >= 0; --i) {
      if (job_.layers[i].activation != Activation::none) through_activation(i, g);
      layers.pack(g, n_outputs(i));
      if (call.dparams) {
        layers.add_weight_gradient(i, g, inputs(i), s_.gradient);
        layers.add_bias_gradient(i, g, kSamples, s_.gradient.sums);
      }
      if (wants_dx) layers.add_input_gradient(i, g, dx);
      if (i == 0) break;
      layers.pull_back(i, g, s_.passing[(i - 1) % 2]);
      g = s_.passing[(i - 1) % 2];
    }
    if (wants_dx) write_input_gradients(call.dx);
  }

 private:
  static constexpr int kSamples = derivative_samples(kLanes);

  int n_outputs(int i) const { return job_.layers[i].n_outputs; }
  int first_offset(int direction) const { return (1 + direction) * kSamples; }
  int second_offset(int direction) const {
    return first_offset(n_directions_ + direction / n_merged_);
  }
  // Backward keeps every layer's products, results and slopes. Forward works in place.
  float* results(int i) const {
    return s_.products ? s_.results + Index(job_.layers[i].first_line) * pitch_ : s_.passing[i % 2];
  }
  float* products(int i) const {
    return s_.products ? s_.products + Index(job_.layers[i].first_line) * pitch_ : results(i);
  }
  LayerInputs inputs(int i) const { return {{i ? results(i - 1) : s_.x, pitch_}, {s_.x, pitch_}}; }
  float* slopes(int i, int output) const {
    return s_.slopes + Index(job_.layers[i].first_line + output) * 3 * kSamples;
  }

  // The values' gradient counts with the first group of directions alone.
  Expansion once(Expansion gradients) const {
    if (first_direction_) gradients.values = {};
    return gradients;
  }

  // Calls visit(the part's columns of a matrix, which may be absent; the part's offset in a line).
  template <class Visit>
  void for_each_part(const Expansion& matrices, int n_values, Visit visit) const {
    visit(matrices.values, 0);
    for (int k = 0; k < n_directions_; ++k) {
      const auto columns = [&](Matrix matrix) {
        if (matrix.data) matrix.data = row_of(matrix, 0) + Index(first_direction_ + k) * n_values;
        return matrix;
      };
      visit(columns(matrices.first), first_offset(k));
      if (call_.order == 2) visit(columns(matrices.second), second_offset(k));
    }
  }

  void load_parts(const Expansion& matrices, int n_values, float* tile) const {
    fill_tile({tile, pitch_}, n_values, n_columns_, 0);
    for_each_part(matrices, n_values, [&](const Matrix& matrix, int offset) {
      if (matrix.data) load_tile(matrix, row_, n_rows_, n_values, {tile + offset, pitch_});
    });
  }

  void load_inputs() const {
    const int n_inputs = n_inputs_of(job_);
    load_parts(call_.x, n_inputs, s_.x);
    for (int k = 0; k < n_directions_ && !call_.x.first.data; ++k) {
      fill_tile({s_.x + (first_direction_ + k) * pitch_ + first_offset(k), pitch_}, 1, kSamples, 1);
    }
    // A spare lane repeats a sample, since an overflow at x = 0 would reach the weights' gradient.
    for (int i = 0; i < n_inputs; ++i) {
      for (int lane = n_rows_; lane < kSamples; ++lane) s_.x[i * pitch_ + lane] = s_.x[i * pitch_];
    }
  }

  bool are_seconds_alike(const float* g) const {
    Ints differ{};
    for (int k = 1; k < n_directions_; ++k) {
      const float *a = g + second_offset(0), *b = g + second_offset(k);
      for_each_vector(n_outputs(last_), kSamples, pitch_,
                      [&](Index at) { differ |= load(a + at) != load(b + at); });
    }
    return !any(differ);
  }

  void merge_seconds() {
    for (int k = 1; k < n_directions_; ++k) {
      float *sum = s_.x + second_offset(0), *term = s_.x + second_offset(k);
      for_each_vector(n_inputs_of(job_), kSamples, pitch_,
                      [&](Index at) { add_to(sum + at, load(term + at)); });
    }
    n_merged_ = n_directions_;
    n_columns_ = second_offset(0) + kSamples;
  }

  void go_forward() {
    const LineProducts layers(job_, pitch_, n_columns_, prefetches_);
    layers.pack(s_.x, n_inputs_of(job_));
    for (int i = 0; i <= last_; ++i) {
      layers.apply(i, inputs(i), products(i));
      activate(i);
      if (i < last_) layers.pack(results(i), n_outputs(i));
    }
  }

  // In two loops over a few lines each. In one, each vector would wait for its activation.
  void activate(int i) const {
    constexpr int kLines = 8;
    alignas(Vec) float own_slopes[kLines * 3 * kSamples];
    for (int first = 0; first < n_outputs(i); first += kLines) {
      const float *in = products(i) + first * pitch_, *biases = biases_of(job_, i);
      float *out = results(i) + first * pitch_, *kept = s_.slopes ? slopes(i, first) : own_slopes;
      const int n_lines = min(kLines, n_outputs(i) - first);
      with_activation(job_.layers[i].activation, job_.layers[i].factor, [&](auto f) {
        activate_values(f, in, biases ? biases + first : nullptr, out, kept, n_lines);
      });
      activate_derivatives(in, out, kept, n_lines);
    }
  }

  template <class F>
  __attribute__((noinline)) void activate_values(F activation, const float* in, const float* biases,
                                                 float* out, float* kept, int n_lines) const {
    for (int line = 0; line < n_lines; ++line, in += pitch_, out += pitch_, kept += 3 * kSamples) {
      const float bias = biases ? biases[line] : 0;
      TDNN_UNROLL
      for (int lane = 0; lane < kSamples; lane += kLanes) {
        const Activated f = activation(load(in + lane) + bias);
        store(out + lane, f.value);
        store(kept + lane, f.slope);
        store(kept + kSamples + lane, f.curvature);
        if (s_.slopes) store(kept + 2 * kSamples + lane, f.third);
      }
    }
  }

  void activate_derivatives(const float* in, float* out, const float* kept, int n_lines) const {
    const int seconds = second_offset(0), run = n_merged_ * kSamples;
    const bool has_seconds = call_.order == 2;
    for (int line = 0; line < n_lines; ++line, in += pitch_, out += pitch_, kept += 3 * kSamples) {
      TDNN_UNROLL
      for (int lane = 0; lane < kSamples; lane += kLanes) {
        const Vec slope = load(kept + lane), curvature = load(kept + kSamples + lane);
        for (int at = kSamples + lane, second = seconds + lane; at < seconds; second += kSamples) {
          Vec bent{};
          for (const int end = at + run; at < end; at += kSamples) {
            const Vec u = load(in + at);
            store(out + at, slope * u);
            bent += curvature * u * u;
          }
          if (has_seconds) store(out + second, bent + slope * load(in + second));
        }
      }
    }
  }

  void through_activation(int i, float* g) const {
    const int seconds = second_offset(0), run = n_merged_ * kSamples;
    const bool has_seconds = call_.order == 2;
    const float* in = products(i);
    for (int output = 0; output < n_outputs(i); ++output, in += pitch_, g += pitch_) {
      const float* kept = slopes(i, output);
      TDNN_UNROLL
      for (int lane = 0; lane < kSamples; lane += kLanes) {
        const Vec slope = load(kept + lane), curvature = load(kept + kSamples + lane);
        const Vec third = load(kept + 2 * kSamples + lane);
        Vec of_value = slope * load(g + lane);
        for (int at = kSamples + lane, second = seconds + lane; at < seconds; second += kSamples) {
          Vec g2{};
          if (has_seconds) {
            g2 = load(g + second);
            of_value += curvature * load(in + second) * g2;
            store(g + second, slope * g2);
          }
          for (const int end = at + run; at < end; at += kSamples) {
            const Vec u = load(in + at), g1 = load(g + at), bend = curvature * u;
            of_value += bend * g1 + third * u * (u * g2);
            store(g + at, slope * g1 + 2.f * bend * g2);
          }
        }
        store(g + lane, of_value);
      }
    }
  }

  void write_input_gradients(const Expansion& dx) const {
    const int n_inputs = n_inputs_of(job_);
    for (int row = 0; first_direction_ && dx.values.data && row < n_rows_; ++row) {
      for (int i = 0; i < n_inputs; ++i)
        s_.dx[i * pitch_ + row] += row_of(dx.values, row_ + row)[i];
    }
    for_each_part(dx, n_inputs, [&](const Matrix& matrix, int offset) {
      store_tile({s_.dx + offset, pitch_}, n_rows_, n_inputs, matrix, row_);
    });
  }

  const NetworkJob& job_;
  const DerivativesCall& call_;
  const DerivativesScratch& s_;
  const Index row_;
  const int n_rows_, first_direction_, n_directions_;
  int n_merged_ = 1;  // the directions that share a part for their second derivatives
  int n_columns_;
  const Index pitch_;
  const int last_;
  PrefetchList prefetches_{};  // not for rows, whose arithmetic far outlasts their loads
};

// Calls visit(tile) for each run of rows and each group of directions.
template <class Visit>
void for_each_derivatives_tile(const NetworkJob& job, const DerivativesCall& call, Rows rows,
                               const DerivativesScratch& scratch, Visit visit) {
  constexpr Index kSamples = derivative_samples(kLanes);
  for (Index row = rows.begin; row < rows.end; row += kSamples) {
    for (int first = 0; first < call.n_directions; first += scratch.max_directions) {
      visit(DerivativesTile(job, call, scratch, row, int(min(kSamples, rows.end - row)), first));
    }
  }
}

inline void derivatives_forward(const NetworkJob& job, const DerivativesForward& call, Rows rows,
                                const DerivativesScratch& scratch) {
  for_each_derivatives_tile(job, call, rows, scratch,
                            [&](DerivativesTile tile) { tile.forward(call.y); });
}

inline void derivatives_backward(const NetworkJob& job, const DerivativesBackward& call, Rows rows,
                                 const DerivativesScratch& scratch) {
  for_each_derivatives_tile(job, call, rows, scratch,
                            [&](DerivativesTile tile) { tile.backward(call); });
}

}  // namespace tdnn::cpu::TDNN_ISA
