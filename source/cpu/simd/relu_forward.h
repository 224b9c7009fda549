// The forward pass of a ReLU network, with one neuron a lane. A sample's zeros can then be skipped,
// and the caller's matrices need no transposing. The weights do, once a call.
#pragma once

#include "cpu/simd/network_forward.h"
#include "cpu/simd/sparse_product.h"

namespace tdnn::cpu::TDNN_ISA {

// Layer i, which has transposed weights. `x` is the network's input.
inline void apply_to_rows(const NetworkJob& job, int i, Factor in, Factor x, float* out,
                          Index out_stride, int n_rows, Lookahead& lookahead) {
  const Layer& layer = job.layers[i];
  const auto product = [&](const Operand& operand, Factor rows) {
    Product p = product_of(rows, job.transposed + operand.transposed, layer.transposed_stride, out,
                           out_stride, lookahead);
    p.n_rows = n_rows;
    p.n_terms = operand.n_inputs;
    p.n_columns = layer.n_outputs;
    p.column_biases = biases_of(job, layer);
    return p;
  };
  Product p = product(layer.main, in);
  if (layer.skip.n_inputs) {
    multiply(product(layer.skip, x));
    p.resumes = true;
  }
  if (layer.activation == Activation::relu) p.finish = Finish::relu;
  i == 0 ? multiply(p) : multiply_sparse(p, job.is_wide);
}

// The output layer with one sample a lane, which suits any width and activation.
inline void apply_to_lines(const NetworkJob& job, float* hidden, float* spare,
                           const ActivationTiles& out, Lookahead& lookahead) {
  const int last = job.n_layers - 1;
  load_tile({hidden, job.hidden_stride}, 0, out.n_rows, job.layers[last].main.n_inputs, spare);
  apply_layer(job, last, {spare, nullptr}, out, lookahead);
}

inline void relu_forward_tile(const NetworkJob& job, Factor x, const Matrix& y, Index row,
                              int n_rows, const ForwardScratch& scratch, Lookahead& lookahead) {
  const int last = job.n_layers - 1, n_outputs = job.layers[last].n_outputs;
  lookahead.add(y, n_outputs, row, {row, row + n_rows});
  float* hidden = nullptr;
  Factor in = x;
  for (int i = 0; i < last; ++i) {
    hidden = scratch.outputs[i % 2];
    const Matrix kept = kept_of(job, i, row);
    lookahead.add(kept, job.layers[i].n_outputs, 0, {0, n_rows});
    apply_to_rows(job, i, in, x, hidden, job.hidden_stride, n_rows, lookahead);
    in = {hidden, job.hidden_stride};
    if (kept.data) {
      copy_rows(hidden, job.hidden_stride, row_of(kept, 0), kept.stride, n_rows,
                job.layers[i].n_outputs);
    }
  }
  if (job.layers[last].main.transposed >= 0) {
    return apply_to_rows(job, last, in, x, row_of(y, row), y.stride, n_rows, lookahead);
  }
  apply_to_lines(job, hidden, scratch.outputs[last % 2],
                 {hidden, nullptr, nullptr, n_outputs, n_rows}, lookahead);
  store_tile(hidden, n_rows, n_outputs, y, row);
}

inline void relu_forward(const NetworkJob& job, const Forward& call, Rows rows,
                         const ForwardScratch& scratch) {
  for_each_tile(rows, [&](Index row, int n_rows) {
    Lookahead lookahead;
    lookahead.add(call.x, n_inputs_of(job), row + kTileRows, rows);
    relu_forward_tile(job, {row_of(call.x, row), call.x.stride}, call.y, row, n_rows, scratch,
                      lookahead);
  });
}

inline void relu_forward_sheet(const NetworkJob& job, Sheet x, const Matrix& y, Rows rows,
                               const ForwardScratch& scratch) {
  for_each_sheet_tile(job, x, rows, [&](float* tile, Index row, int n_rows, Lookahead& lookahead) {
    relu_forward_tile(job, {tile, 1, x.pitch}, y, row, n_rows, scratch, lookahead);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
