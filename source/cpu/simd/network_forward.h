// A network's forward pass, one tile through all layers at a time.
#pragma once

#include "cpu/simd/activation.h"
#include "cpu/simd/product.h"

namespace tdnn::cpu::TDNN_ISA {

// out = W in, for the weights W of layer i.
inline Product layer_product(const NetworkJob& job, int i, const float* in, float* out,
                             int n_rows) {
  const Layer& layer = job.layers[i];
  Product p{};
  p.a = job.params + layer.weights;
  p.a_row_stride = layer.weights_stride;
  p.a_column_stride = 1;
  p.b = in;
  p.c = out;
  p.b_stride = p.c_stride = kTileRows;
  p.n_rows = layer.n_outputs;
  p.n_terms = layer.n_inputs;
  p.n_columns = whole_vectors(n_rows);
  return p;
}

// Layer i, from `in` to out.values. A ReLU is part of the product, unless its slopes are wanted.
inline void apply_layer(const NetworkJob& job, int i, const float* in, const ActivationTiles& out) {
  const Layer& layer = job.layers[i];
  Product p = layer_product(job, i, in, out.values, out.n_rows);
  p.biases = i == 0 ? job.first_biases : layer.biases >= 0 ? job.params + layer.biases : nullptr;
  if (layer.activation == Activation::relu && !out.slopes) p.finish = Finish::relu;
  multiply(p);
  if (p.finish != Finish::relu) activate(layer.activation, out);
}

inline void network_forward_tile(const NetworkJob& job, const Matrix& y, Rows rows,
                                 const ForwardScratch& scratch) {
  const int n_rows = rows_in_tile(rows.begin, rows.end);
  const float* in = scratch.x;
  for (int i = 0; i < job.n_layers; ++i) {
    float* out = scratch.outputs[i % 2];
    apply_layer(job, i, in, {out, nullptr, nullptr, job.layers[i].n_outputs, n_rows});
    in = out;
  }
  store_tile(in, n_rows, job.layers[job.n_layers - 1].n_outputs, y, rows.begin);
}

inline void network_forward(const NetworkJob& job, const Forward& call, Rows rows,
                            const ForwardScratch& scratch) {
  for (Index row = rows.begin; row < rows.end; row += kTileRows) {
    load_tile(call.x, row, rows_in_tile(row, rows.end), job.layers[0].n_inputs, scratch.x);
    network_forward_tile(job, call.y, {row, rows.end}, scratch);
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
