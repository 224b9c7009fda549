// The steps of a backward pass whose tiles have one sample a lane.
#pragma once

#include "cpu/simd/backward_tile.h"

namespace tdnn::cpu::TDNN_ISA {

class LineGradients : public TileOfCall {
 public:
  using TileOfCall::TileOfCall;

 protected:
  struct InputGradient {
    float* tile;
    bool is_set = false;
  };

  static constexpr int kAllLines = __INT_MAX__;

  // out = W^T gradient, for some columns W of layer i. Lines from `n_lines` on must be 0.
  Product transposed_product(int i, const Operand& operand, const float* gradient, float* out,
                             int n_lines = kAllLines) const {
    const Layer& layer = job_.layers[i];
    Factor weights{job_.params + operand.weights, 1, layer.weights_stride};
    if (const float* square = square_of(i, operand)) weights = {square, job_.hidden_stride};
    Product p = product_of(weights, gradient, kTileRows, out, kTileRows, lookahead_);
    p.n_rows = operand.n_inputs;
    p.n_terms = min(layer.n_outputs, n_lines);
    p.n_columns = whole_vectors(n_rows_);
    return p;
  }

  void add_input_gradient(int i, const float* gradient, InputGradient& sum) const {
    if (!input_operand(i).n_inputs) return;
    Product p = transposed_product(i, input_operand(i), gradient, sum.tile);
    p.resumes = sum.is_set;
    multiply(p);
    sum.is_set = true;
  }

  void write(const InputGradient& sum, const Matrix& matrix) const {
    if (matrix.data && !sum.is_set) fill_tile(sum.tile, n_inputs_of(job_), n_rows_, 0);
    store_tile(sum.tile, n_rows_, n_inputs_of(job_), matrix, row_);
  }

  // The sum runs over the samples, so here the lanes hold the layer's inputs.
  void add_weight_gradient(int i, const float* gradient, const LayerInputs& in,
                           int n_lines = kAllLines) const {
    const auto add = [&](const Operand& operand, const float* lines) {
      transpose(lines, kTileRows, s_.rows, s_.rows_stride, operand.n_inputs, n_rows_);
      Product p = weight_gradient(i, operand, {gradient, kTileRows}, s_.rows, s_.rows_stride);
      p.n_rows = min(p.n_rows, n_lines);
      multiply(p);
    };
    add(job_.layers[i].main, in.main);
    if (job_.layers[i].skip.n_inputs) add(job_.layers[i].skip, in.skip);
  }

  void add_bias_gradient(int i, const float* gradient) const {
    const Layer& layer = job_.layers[i];
    if (layer.biases < 0) return;
    const int last_vector = whole_vectors(n_rows_) - kLanes;
    const Ints in_use = lane_numbers() < n_rows_ - last_vector;
    for (int output = 0; output < layer.n_outputs; ++output) {
      const float* terms = line(gradient, output);
      Vec sum = in_use ? load(terms + last_vector) : Vec{};
      for (int at = 0; at < last_vector; at += kLanes) sum += load(terms + at);
      float* total = s_.sums + layer.bias_sums + Index(output) * layer.sums_stride;
      store(total, load(total) + sum);
    }
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
