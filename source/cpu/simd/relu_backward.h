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
    const Factor x = padded(call_.x, n_inputs_of(job_), s_.gradient.rows, s_.gradient.rows_stride);
    const auto input = [&](int i) { return i ? Factor{values(i - 1), stride, 1} : x; };
    for (int i = 0; i < last_; ++i) {
      if (const Matrix kept = kept_of(job_, i, row_); kept.data) {
        copy_rows(row_of(kept, 0), kept.stride, values(i), stride, n_rows_,
                  job_.layers[i].n_outputs);
      } else {
        apply_to_rows(job_, i, input(i), x, values(i), stride, n_rows_, prefetches_);
      }
    }
    Factor g = output_gradient();
    const int n_inputs = n_inputs_of(job_);
    const bool is_dx_direct = n_inputs % kLanes == 0;
    const Matrix dx = is_dx_direct && call_.dx.data
                          ? Matrix{row_of(call_.dx, row_), call_.dx.stride}
                          : Matrix{s_.dx, whole_vectors(n_inputs)};
    bool is_dx_set = false;
    for (int i = last_; i >= 0; --i) {
      const Layer& layer = job_.layers[i];
      if (call_.dparams) {
        add_weight_gradient(i, layer.main, g, input(i));
        if (layer.skip.n_inputs) add_weight_gradient(i, layer.skip, g, x);
        if (layer.biases >= 0) add_bias_gradient(i, g);
      }
      if (call_.dx.data && input_columns(job_, i).n_inputs) {
        Product p = pull_back(i, input_columns(job_, i), g, row_of(dx, 0), dx.stride);
        p.resumes = is_dx_set;
        multiply_gradient(i, p);
        is_dx_set = true;
      }
      if (i == 0) break;
      Product p = pull_back(i, layer.main, g, s_.gradients[(i - 1) % 2], stride);
      p.finish = Finish::gate, p.factors = values(i - 1);
      multiply_gradient(i, p);
      g = {p.c, stride, 1};
    }
    if (call_.dx.data && !is_dx_direct) {
      copy_rows(s_.dx, dx.stride, row_of(call_.dx, row_), call_.dx.stride, n_rows_, n_inputs);
    }
  }

 private:
  float* values(int i) const { return s_.values + Index(i) * job_.hidden_stride * kTileRows; }
  void multiply_gradient(int i, const Product& p) const {
    i == last_ ? multiply(p) : multiply_sparse(p, job_.is_wide && p.finish == Finish::gate);
  }

  // The tile's rows, from which whole vectors may be read.
  Factor padded(const Matrix& matrix, int n_columns, float* spare, Index spare_stride) const {
    const Factor rows{row_of(matrix, row_), matrix.stride, 1};
    // Rows that are a multiple of 1 KiB apart would all meet in a few sets of the cache.
    const bool is_crowded = matrix.stride % 256 == 0 && spare_stride % 256 != 0;
    if (n_columns % kLanes == 0 && !is_crowded) return rows;
    copy_rows(rows.data, rows.row_stride, spare, spare_stride, n_rows_, n_columns);
    return {spare, spare_stride, 1};
  }

  // That of the last layer's sums.
  Factor output_gradient() const {
    const int n_outputs = job_.layers[last_].n_outputs, stride = whole_vectors(n_outputs);
    float* const rows = s_.gradients[last_ % 2];
    if (job_.layers[last_].activation == Activation::none) {
      return padded(call_.dy, n_outputs, rows, stride);
    }
    float* const tile = s_.gradients[(last_ + 1) % 2];
    apply_to_lines(job_, values(last_ - 1), rows, {tile, s_.slopes}, n_rows_, prefetches_);
    load_tile(call_.dy, row_, n_rows_, n_outputs, lines(tile));
    scale(tile, s_.slopes, last_);
    store_tile(lines(tile), n_rows_, n_outputs, {rows, stride}, 0);
    return {rows, stride, 1};
  }

  // out = g W, for some columns W of layer i.
  Product pull_back(int i, const Columns& columns, Factor g, float* out, Index out_stride) const {
    const Layer& layer = job_.layers[i];
    Product p = product_of(g, job_.params + columns.weights, layer.weights_stride, out, out_stride,
                           {n_rows_, layer.n_outputs, columns.n_inputs}, prefetches_);
    if (const float* copy = backward_weights(job_, i, columns))
      p.b = copy, p.b_stride = job_.hidden_stride;
    return p;
  }

  void add_weight_gradient(int i, const Columns& columns, Factor g, Factor in) const {
    multiply_gradient(i, weight_gradient(job_, i, columns, {g.data, 1, g.row_stride}, in.data,
                                         in.row_stride, n_rows_, s_.gradient.sums, prefetches_));
  }

  void add_bias_gradient(int i, Factor g) const {
    const Layer& layer = job_.layers[i];
    float* const totals = s_.gradient.sums.biases + layer.bias_sums;
    for (int first = 0; first < layer.n_outputs; first += kLanes) {
      Vec sum{};
      for (int k = 0; k < n_rows_; ++k) sum += load(g.data + k * g.row_stride + first);
      for (int j = 0; j < min(kLanes, layer.n_outputs - first); ++j) {
        totals[Index(first + j) * kMaxLanes] += sum[j];
      }
    }
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
