// The first-order backward pass of a ReLU network, laid out as in relu_forward.h. A hidden layer's
// gradient has the zeros of its values, so both of its products skip them.
#pragma once

#include "cpu/simd/backward_tile.h"
#include "cpu/simd/relu_forward.h"

namespace tdnn::cpu::TDNN_ISA {

class ReluBackwardTile : public TileOfCall {
 public:
  using TileOfCall::TileOfCall;

  void run() const {
    const Index stride = job_.hidden_stride;
    const Factor x = padded(call_.x, job_.layers[0].n_inputs, s_.rows, s_.rows_stride);
    const auto input = [&](int i) { return i ? Factor{values(i - 1), stride} : x; };
    for (int i = 0; i < last_; ++i) {
      apply_to_rows(job_, i, input(i), values(i), stride, n_rows_, lookahead_);
    }
    Factor g = output_gradient();
    for (int i = last_; i >= 0; --i) {
      if (call_.dparams) add_weight_gradient(i, g, input(i));
      if (call_.dparams && job_.layers[i].bias_column >= 0) add_bias_gradient(i, g);
      if (i == 0) break;
      float* next = s_.gradients[(i - 1) % 2];
      pull_back(i, g, next, stride);
      g = {next, stride};
    }
    if (call_.dx.data) write_input_gradient(g);
  }

 private:
  float* values(int i) const { return line(s_.values, Index(i) * job_.hidden_stride); }
  void multiply_gradient(int i, const Product& p) const {
    i == last_ ? multiply(p) : multiply_sparse(p);
  }

  void copy_rows(Factor from, float* to, Index to_stride, int n_columns) const {
    for (int i = 0; i < n_rows_; ++i) {
      const float* source = from.data + i * from.row_stride;
      float* target = to + i * to_stride;
      if (n_columns < kLanes) {
        TDNN_UNROLL
        for (int j = 0; j < kLanes - 1; ++j) {
          if (j < n_columns) target[j] = source[j];
        }
        continue;
      }
      for (int j = 0; j < n_columns; j += kLanes) {
        const int at = min(j, n_columns - kLanes);
        store(target + at, load(source + at));
      }
    }
  }

  // The tile's rows, from which whole vectors may be read.
  Factor padded(const Matrix& matrix, int n_columns, float* spare, Index spare_stride) const {
    const Factor rows{row_of(matrix, row_), matrix.stride};
    if (n_columns % kLanes == 0) return rows;
    copy_rows(rows, spare, spare_stride, n_columns);
    return {spare, spare_stride};
  }

  // That of the last layer's sums.
  Factor output_gradient() const {
    const int n_outputs = job_.layers[last_].n_outputs, stride = whole_vectors(n_outputs);
    float* const rows = s_.gradients[last_ % 2];
    if (job_.layers[last_].activation == Activation::none) {
      return padded(call_.dy, n_outputs, rows, stride);
    }
    float* const lines = s_.gradients[(last_ + 1) % 2];
    apply_to_lines(job_, values(last_ - 1), rows, {lines, s_.slopes, nullptr, n_outputs, n_rows_},
                   lookahead_);
    load_tile(call_.dy, row_, n_rows_, n_outputs, lines);
    scale(lines, s_.slopes, last_);
    store_tile(lines, n_rows_, n_outputs, {rows, stride}, 0);
    return {rows, stride};
  }

  void pull_back(int i, Factor g, float* out, Index out_stride) const {
    const Layer& layer = job_.layers[i];
    Product p = product_of(g, job_.params + layer.weights, layer.weights_stride, out, out_stride,
                           lookahead_);
    p.n_rows = n_rows_;
    p.n_terms = layer.n_outputs;
    p.n_columns = whole_vectors(layer.n_inputs);
    if (i > 0) p.finish = Finish::gate, p.gate = values(i - 1);
    multiply_gradient(i, p);
  }

  void write_input_gradient(Factor g) const {
    const int n_inputs = job_.layers[0].n_inputs;
    float* const dx = row_of(call_.dx, row_);
    if (n_inputs % kLanes == 0) return pull_back(0, g, dx, call_.dx.stride);
    pull_back(0, g, s_.rows, s_.rows_stride);
    copy_rows({s_.rows, s_.rows_stride}, dx, call_.dx.stride, n_inputs);
  }

  void add_weight_gradient(int i, Factor g, Factor in) const {
    multiply_gradient(i, weight_gradient(i, {g.data, 1, g.row_stride}, in.data, in.row_stride));
  }

  void add_bias_gradient(int i, Factor g) const {
    const Layer& layer = job_.layers[i];
    float* const totals = s_.sums + layer.sums + layer.bias_column;
    for (int first = 0; first < layer.n_outputs; first += kLanes) {
      Vec sum{};
      for (int k = 0; k < n_rows_; ++k) sum += load(g.data + k * g.row_stride + first);
      for (int j = 0; j < min(kLanes, layer.n_outputs - first); ++j) {
        totals[Index(first + j) * layer.sums_stride] += sum[j];
      }
    }
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
