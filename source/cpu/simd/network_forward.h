// A network's forward pass, one tile through all layers at a time.
#pragma once

#include "cpu/simd/activation.h"
#include "cpu/simd/product.h"

namespace tdnn::cpu::TDNN_ISA {

inline const float* biases_of(const NetworkJob& job, int i) {
  const Index offset = job.layers[i].biases;
  return i == 0 ? job.first_biases : offset >= 0 ? job.params + offset : nullptr;
}

// out = W in, for the weights W of layer i.
inline Product layer_product(const NetworkJob& job, int i, const float* in, float* out, int n_rows,
                             Lookahead& lookahead) {
  const Layer& layer = job.layers[i];
  Product p = product_of({job.params + layer.weights, layer.weights_stride}, in, kTileRows, out,
                         kTileRows, lookahead);
  p.n_rows = layer.n_outputs;
  p.n_terms = layer.n_inputs;
  p.n_columns = whole_vectors(n_rows);
  return p;
}

// Layer i, from `in` to out.values. A ReLU is part of the product, unless its slopes are wanted.
inline void apply_layer(const NetworkJob& job, int i, const float* in, const ActivationTiles& out,
                        Lookahead& lookahead, Index in_pitch = kTileRows) {
  const Layer& layer = job.layers[i];
  Product p = layer_product(job, i, in, out.values, out.n_rows, lookahead);
  p.b_stride = in_pitch;
  p.row_biases = biases_of(job, i);
  if (layer.activation == Activation::relu && !out.slopes) p.finish = Finish::relu;
  multiply(p);
  if (p.finish != Finish::relu) activate(layer.activation, out);
}

inline void forward_tile(const NetworkJob& job, Sheet in, const Matrix& y, Index row, int n_rows,
                         const ForwardScratch& scratch, Lookahead& lookahead) {
  const int n_outputs = job.layers[job.n_layers - 1].n_outputs;
  lookahead.add(y, n_outputs, row, {row, row + n_rows});
  for (int i = 0; i < job.n_layers; ++i) {
    float* out = scratch.outputs[i % 2];
    apply_layer(job, i, in.data, {out, nullptr, nullptr, job.layers[i].n_outputs, n_rows},
                lookahead, in.pitch);
    in = {out, kTileRows};
  }
  store_tile(in.data, n_rows, n_outputs, y, row);
}

inline void network_forward(const NetworkJob& job, const Forward& call, Rows rows,
                            const ForwardScratch& scratch) {
  for_each_tile(rows, [&](Index row, int n_rows) {
    load_tile(call.x, row, n_rows, job.layers[0].n_inputs, scratch.x);
    Lookahead lookahead;
    lookahead.add(call.x, job.layers[0].n_inputs, row + kTileRows, rows);
    forward_tile(job, {scratch.x, kTileRows}, call.y, row, n_rows, scratch, lookahead);
  });
}

// Calls visit(the tile, first row, number of rows, a lookahead to the next tile).
template <class Visit>
TDNN_INLINE void for_each_sheet_tile(const NetworkJob& job, Sheet x, Rows rows, Visit visit) {
  for_each_tile(rows, [&](Index row, int n_rows) {
    float* tile = x.data + (row - rows.begin);
    Lookahead lookahead;
    if (row + 2 * kTileRows <= rows.end) {
      lookahead.add(tile + kTileRows, x.pitch, job.layers[0].n_inputs, kTileRows);
    }
    visit(tile, row, n_rows, lookahead);
  });
}

inline void network_forward_sheet(const NetworkJob& job, Sheet x, const Matrix& y, Rows rows,
                                  const ForwardScratch& scratch) {
  for_each_sheet_tile(job, x, rows, [&](float* tile, Index row, int n_rows, Lookahead& lookahead) {
    forward_tile(job, {tile, x.pitch}, y, row, n_rows, scratch, lookahead);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
