// A network's backward pass of first or second order. Each tile's forward pass is computed again.
//
// A layer computes z = W a + bias and f(z). First order, with g the gradient of its output:
//   g *= f'(z);  dW += g a^T;  dbias += g;  g = W^T g
// Second order also carries a tangent t forward from v, as u = W t and f'(z) u. Then g is the
// gradient of the tangent and h, which starts as dy_first_order or 0, that of the value:
//   h = h f'(z) + g u f''(z);  g *= f'(z);  dW += g t^T + h a^T;  dbias += h;
//   g = W^T g;  h = W^T h
#pragma once

#include "cpu/simd/backward_tile.h"
#include "cpu/simd/network_forward.h"

namespace tdnn::cpu::TDNN_ISA {

class BackwardTile : public TileOfCall {
 public:
  using TileOfCall::TileOfCall;

  void run() const {
    const int n_inputs = job_.layers[0].n_inputs;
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
  const float* input(int i) const { return i ? lines(s_.values, i - 1) : s_.x; }
  const float* input_tangent(int i) const { return i ? lines(s_.tangents, i - 1) : s_.v; }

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
    if (i < last_ || slopes) {
      apply_layer(job_, i, input(i),
                  {lines(s_.values, i), slopes, curvatures, n_outputs(i), n_rows_}, lookahead_);
    }
    if (!second_order() || (i == last_ && !curvatures && !call_.ddy.data)) return;
    float* tangent = lines(s_.tangents, i);
    multiply_gated(layer_product(job_, i, input_tangent(i), tangent, n_rows_, lookahead_), i);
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
    for (int i = last_; i >= 0; --i) {
      if (h && has_slopes(i)) scale(h, lines(s_.slopes, i), i);
      if (has_curvatures(i)) h = add_curvature(i, g, h);
      if (has_slopes(i)) scale(g, lines(s_.slopes, i), i);

      if (call_.dparams && second_order()) add_weight_gradient(i, g, input_tangent(i));
      if (const float* of_value = second_order() ? h : g; of_value && call_.dparams) {
        add_weight_gradient(i, of_value, input(i));
        add_bias_gradient(i, of_value);
      }

      const Matrix& g_result = second_order() ? call_.dv : call_.dx;
      if (i > 0 || g_result.data) g = pull_back(i, g, s_.gradients[(i + 1) % 2]);
      if (h && (i > 0 || call_.dx.data)) h = pull_back(i, h, s_.curvature_gradients[(i + 1) % 2]);
    }
    const int n_inputs = job_.layers[0].n_inputs;
    if (second_order() && !h && call_.dx.data) {
      h = s_.curvature_gradients[0];
      fill_tile(h, n_inputs, n_rows_, 0);
    }
    store_tile(second_order() ? h : g, n_rows_, n_inputs, call_.dx, row_);
    store_tile(g, n_rows_, n_inputs, call_.dv, row_);
  }

  float* add_curvature(int i, const float* g, const float* h) const {
    float* sum = s_.curvature_gradients[i % 2];
    const float* curvatures = lines(s_.curvatures, i);
    for_each_vector(n_outputs(i), n_rows_, [&](Index at) {
      store(sum + at, load(g + at) * load(curvatures + at) + (h ? load(h + at) : Vec{}));
    });
    return sum;
  }

  // out = W^T gradient
  float* pull_back(int i, const float* gradient, float* out) const {
    const Layer& layer = job_.layers[i];
    Product p = layer_product(job_, i, gradient, out, n_rows_, lookahead_);
    p.a_row_stride = 1;
    p.a_column_stride = layer.weights_stride;
    p.n_rows = layer.n_inputs;
    p.n_terms = layer.n_outputs;
    multiply_gated(p, i - 1);
    return out;
  }

  // The sum runs over the samples, so here the lanes hold the layer's inputs.
  void add_weight_gradient(int i, const float* gradient, const float* in) const {
    transpose(in, kTileRows, s_.rows, s_.rows_stride, job_.layers[i].n_inputs, n_rows_);
    multiply(weight_gradient(i, {gradient, kTileRows}, s_.rows, s_.rows_stride));
  }

  void add_bias_gradient(int i, const float* gradient) const {
    const Layer& layer = job_.layers[i];
    if (layer.bias_column < 0) return;
    const int last_vector = whole_vectors(n_rows_) - kLanes;
    const Ints in_use = lane_numbers() < n_rows_ - last_vector;
    for (int output = 0; output < layer.n_outputs; ++output) {
      const float* terms = line(gradient, output);
      Vec sum = in_use ? load(terms + last_vector) : Vec{};
      for (int at = 0; at < last_vector; at += kLanes) sum += load(terms + at);
      float* total = s_.sums + layer.sums + Index(output) * layer.sums_stride + layer.bias_column;
      store(total, load(total) + sum);
    }
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
