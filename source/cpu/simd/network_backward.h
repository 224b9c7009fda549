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

namespace tdnn::cpu::TDNN_ISA {

class BackwardTile : public TileOfCall {
 public:
  using TileOfCall::TileOfCall;

  void run() const {
    products_.load_inputs(call_.x, row_, s_.x);
    if (second_order()) products_.load_inputs(call_.v, row_, s_.v);
    for (int i = 0; i <= last_; ++i) go_forward(i);
    store_tile(lines(of_layer(s_.tangents, last_)), n_rows_, n_outputs(last_), call_.ddy, row_);
    if (call_.dparams || call_.dx.data || call_.dv.data) go_back();
  }

 private:
  using InputGradient = LineProducts::InputGradient;

  bool second_order() const { return call_.v.data; }
  Activation activation(int i) const { return job_.layers[i].activation; }
  bool has_slopes(int i) const {
    return activation(i) != Activation::none && !is_hidden_relu(job_, i);
  }
  bool has_curvatures(int i) const { return second_order() && is_curved(activation(i)); }

  float* of_layer(float* all, int i) const { return all + job_.layers[i].first_line * job_.pitch; }
  LayerInputs inputs(float* all, float* x, int i) const {
    return {lines(i ? of_layer(all, i - 1) : x), lines(x)};
  }
  // Whether the products that give a line for each output of layer i apply its slopes themselves.
  bool is_sloped_by_products(int i) const {
    return i < last_ && activation(i) != Activation::none && !has_curvatures(i);
  }
  Ending ending(int i) const {
    if (!is_sloped_by_products(i)) return {};
    if (is_hidden_relu(job_, i)) return {Finish::gate, of_layer(s_.values, i)};
    return {Finish::scale, of_layer(s_.slopes, i)};
  }

  // Leaves u f''(z) in the curvatures.
  void go_forward(int i) const {
    float* slopes = has_slopes(i) ? of_layer(s_.slopes, i) : nullptr;
    float* curvatures = has_curvatures(i) ? of_layer(s_.curvatures, i) : nullptr;
    const ActivationTiles out{of_layer(s_.values, i), slopes, curvatures};
    if (const Matrix kept = kept_of(job_, i, row_); kept.data) {
      load_tile(kept, 0, n_rows_, n_outputs(i), lines(out.values));
      products_.activate_sums(i, out);
    } else if (i < last_ || slopes) {
      products_.apply_layer(i, inputs(s_.values, s_.x, i), out);
    }
    if (!second_order() || (i == last_ && !curvatures && !call_.ddy.data)) return;
    float* tangent = of_layer(s_.tangents, i);
    products_.apply(i, inputs(s_.tangents, s_.v, i), tangent, ending(i));
    if (is_sloped_by_products(i)) return;
    if (curvatures) scale(curvatures, tangent, i);
    if (slopes) scale(tangent, slopes, i);
    if (i < last_) products_.pack(tangent, n_outputs(i));
  }

  void go_back() const {
    float* g = s_.gradients[last_ % 2];
    float* h = nullptr;  // while it is 0
    load_tile(call_.dy, row_, n_rows_, n_outputs(last_), lines(g));
    if (call_.dy_first_order.data) {
      h = s_.curvature_gradients[last_ % 2];
      load_tile(call_.dy_first_order, row_, n_rows_, n_outputs(last_), lines(h));
    }
    InputGradient dx{s_.dx}, dv{s_.dv};
    for (int i = last_; i >= 0; --i) {
      if (has_curvatures(i)) {
        h = pass_curved_activation(i, g, h);
      } else if (i == last_ && has_slopes(i)) {
        if (h) scale(h, of_layer(s_.slopes, i), i);
        scale(g, of_layer(s_.slopes, i), i);
      }
      const int n_lines = i == last_ ? count_lines_in_use(g, n_outputs(i)) : n_outputs(i);
      if (!is_sloped_by_products(i)) {
        products_.pack(g, n_outputs(i));
        if (h) products_.pack(h, n_outputs(i));
      }

      float* of_value = second_order() ? h : g;
      if (call_.dparams && second_order()) {
        products_.add_weight_gradient(i, g, inputs(s_.tangents, s_.v, i), s_.gradient, n_lines);
      }
      if (call_.dparams && of_value) {
        products_.add_weight_gradient(i, of_value, inputs(s_.values, s_.x, i), s_.gradient);
        products_.add_bias_gradient(i, of_value, n_rows_, s_.gradient.sums);
      }
      if (call_.dx.data && of_value) products_.add_input_gradient(i, of_value, dx);
      if (call_.dv.data) products_.add_input_gradient(i, g, dv);
      if (i == 0) break;
      g = pull_back(i, g, s_.gradients[(i + 1) % 2], n_lines);
      if (h) h = pull_back(i, h, s_.curvature_gradients[(i + 1) % 2], n_outputs(i));
    }
    write(dx, call_.dx);
    write(dv, call_.dv);
  }

  // Up to the last line that is not all 0, and at least one. A field's normal is the gradient of
  // its first output, and hundreds of features may follow that.
  int count_lines_in_use(const float* tile, int n_lines) const {
    for (Ints is_set{}; n_lines > 1; --n_lines) {
      const float* line = tile + (n_lines - 1) * job_.pitch;
      for (int at = 0; at < n_rows_; at += kLanes) is_set |= load(line + at) != 0.f;
      if (any(is_set)) break;
    }
    return n_lines;
  }

  // Takes g and h from the outputs of layer i to its sums, and returns the new h.
  float* pass_curved_activation(int i, float* g, const float* h) const {
    float* sum = s_.curvature_gradients[i % 2];
    const float *slopes = of_layer(s_.slopes, i), *curvatures = of_layer(s_.curvatures, i);
    for_each_vector(n_outputs(i), n_rows_, job_.pitch, [&](Index at) {
      const Vec slope = load(slopes + at), before = load(g + at);
      store(sum + at, before * load(curvatures + at) + (h ? load(h + at) * slope : Vec{}));
      store(g + at, before * slope);
    });
    return sum;
  }

  float* pull_back(int i, const float* gradient, float* out, int n_lines) const {
    products_.pull_back(i, gradient, out, ending(i - 1), n_lines);
    return out;
  }

  void write(const InputGradient& sum, const Matrix& matrix) const {
    if (matrix.data && !sum.is_set) fill_tile(lines(sum.tile), n_inputs_of(job_), n_rows_, 0);
    store_tile(lines(sum.tile), n_rows_, n_inputs_of(job_), matrix, row_);
  }

  const LineProducts products_{job_, job_.pitch, n_rows_, prefetches_};
};

}  // namespace tdnn::cpu::TDNN_ISA
