// A network's backward pass of first or second order. Each tile's forward pass is computed again.
//
// A layer computes z = W a + bias and f(z). First order, with g the gradient of its output:
//   g *= f'(z);  dW += g a^T;  dbias += g;  g = W^T g
// Second order also carries a tangent t forward from v, as u = W t and f'(z) u. Then g is the
// gradient of the tangent and h, which starts as dy_first_order or 0, that of the value:
//   h = h f'(z) + g u f''(z);  g *= f'(z);  dW += g t^T + h a^T;  dbias += h;
//   g = W^T g;  h = W^T h
#pragma once

#include "cpu/simd/line_gradients.h"

namespace tdnn::cpu::TDNN_ISA {

class BackwardTile : public LineGradients {
 public:
  using LineGradients::LineGradients;

  void run() const {
    const int n_inputs = n_inputs_of(job_);
    load_tile(call_.x, row_, n_rows_, n_inputs, s_.x);
    if (second_order()) load_tile(call_.v, row_, n_rows_, n_inputs, s_.v);
    for (int i = 0; i <= last_; ++i) go_forward(i);
    store_tile(lines(s_.tangents, last_), n_rows_, n_outputs(last_), call_.ddy, row_);
    if (call_.dparams || call_.dx.data || call_.dv.data) go_back();
  }

 private:
  bool second_order() const { return call_.v.data; }
  int n_outputs(int i) const { return job_.layers[i].n_outputs; }
  Activation activation(int i) const { return job_.layers[i].activation; }
  // A hidden ReLU keeps no slopes: its values gate the products.
  bool is_gated(int i) const { return i >= 0 && i < last_ && activation(i) == Activation::relu; }
  bool has_slopes(int i) const { return activation(i) != Activation::none && !is_gated(i); }
  bool has_curvatures(int i) const { return second_order() && is_curved(activation(i)); }

  float* lines(float* all, int i) const { return line(all, job_.layers[i].first_line); }
  LayerInputs input(int i) const { return {i ? lines(s_.values, i - 1) : s_.x, s_.x}; }
  LayerInputs input_tangent(int i) const { return {i ? lines(s_.tangents, i - 1) : s_.v, s_.v}; }

  // The product gives a line for each output of layer i.
  void multiply_gated(Product p, int i) const {
    if (is_gated(i)) {
      p.finish = Finish::gate;
      p.gate = lines(s_.values, i);
    }
    multiply(p);
  }

  // Leaves u f''(z) in the curvatures.
  void go_forward(int i) const {
    float* slopes = has_slopes(i) ? lines(s_.slopes, i) : nullptr;
    float* curvatures = has_curvatures(i) ? lines(s_.curvatures, i) : nullptr;
    const ActivationTiles out{lines(s_.values, i), slopes, curvatures, n_outputs(i), n_rows_};
    if (const Matrix kept = kept_of(job_, i, row_); kept.data) {
      load_tile(kept, 0, n_rows_, n_outputs(i), out.values);
      activate(job_.layers[i], out);
    } else if (i < last_ || slopes) {
      apply_layer(job_, i, input(i), out, lookahead_);
    }
    if (!second_order() || (i == last_ && !curvatures && !call_.ddy.data)) return;
    float* tangent = lines(s_.tangents, i);
    multiply_gated(layer_product(job_, i, input_tangent(i), nullptr, tangent, n_rows_, lookahead_),
                   i);
    if (curvatures) scale(curvatures, tangent, i);
    if (slopes) scale(tangent, slopes, i);
  }

  void go_back() const {
    float* g = s_.gradients[last_ % 2];
    float* h = nullptr;  // while it is 0
    load_tile(call_.dy, row_, n_rows_, n_outputs(last_), g);
    if (call_.dy_first_order.data) {
      h = s_.curvature_gradients[last_ % 2];
      load_tile(call_.dy_first_order, row_, n_rows_, n_outputs(last_), h);
    }
    InputGradient dx{s_.dx}, dv{s_.dv};
    for (int i = last_; i >= 0; --i) {
      if (has_curvatures(i)) {
        h = pass_curved_activation(i, g, h);
      } else if (has_slopes(i)) {
        if (h) scale(h, lines(s_.slopes, i), i);
        scale(g, lines(s_.slopes, i), i);
      }

      const int n_lines = i == last_ ? count_lines_in_use(g, n_outputs(i)) : kAllLines;
      const float* of_value = second_order() ? h : g;
      if (call_.dparams && second_order()) add_weight_gradient(i, g, input_tangent(i), n_lines);
      if (call_.dparams && of_value) {
        add_weight_gradient(i, of_value, input(i));
        add_bias_gradient(i, of_value);
      }
      if (call_.dx.data && of_value) add_input_gradient(i, of_value, dx);
      if (call_.dv.data) add_input_gradient(i, g, dv);
      if (i == 0) break;
      g = pull_back(i, g, s_.gradients[(i + 1) % 2], n_lines);
      if (h) h = pull_back(i, h, s_.curvature_gradients[(i + 1) % 2]);
    }
    write(dx, call_.dx);
    write(dv, call_.dv);
  }

  // Up to the last line that is not all 0, and at least one. A field's normal is the gradient of
  // its first output, and hundreds of features may follow that.
  int count_lines_in_use(const float* tile, int n_lines) const {
    for (Ints is_set{}; n_lines > 1; --n_lines) {
      for_each_vector(1, n_rows_,
                      [&](Index at) { is_set |= load(line(tile, n_lines - 1) + at) != 0.f; });
      if (any(is_set)) break;
    }
    return n_lines;
  }

  // Takes g and h from the outputs of layer i to its sums, and returns the new h.
  float* pass_curved_activation(int i, float* g, const float* h) const {
    float* sum = s_.curvature_gradients[i % 2];
    const float *slopes = lines(s_.slopes, i), *curvatures = lines(s_.curvatures, i);
    for_each_vector(n_outputs(i), n_rows_, [&](Index at) {
      const Vec slope = load(slopes + at), before = load(g + at);
      store(sum + at, before * load(curvatures + at) + (h ? load(h + at) * slope : Vec{}));
      store(g + at, before * slope);
    });
    return sum;
  }

  float* pull_back(int i, const float* gradient, float* out, int n_lines = kAllLines) const {
    multiply_gated(transposed_product(i, job_.layers[i].main, gradient, out, n_lines), i - 1);
    return out;
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
