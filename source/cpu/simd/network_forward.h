// A network's forward pass, one tile through all layers at a time.
#pragma once

#include "cpu/simd/activation.h"
#include "cpu/simd/product.h"

namespace tdnn::cpu::TDNN_ISA {

inline int n_inputs_of(const NetworkJob& job) { return job.layers[0].main.n_inputs; }

inline const float* biases_of(const NetworkJob& job, const Layer& layer) {
  return layer.biases >= 0 ? job.biases + layer.biases : nullptr;
}

// Where the products of layer i are kept, from `row` on. The result is absent if they are not.
inline Matrix kept_of(const NetworkJob& job, int i, Index row) {
  if (!job.kept.data || i == 0 || i == job.n_layers - 1) return {};
  return {row_of(job.kept, row) + (i - 1) * job.layers[i].n_outputs, job.kept.stride};
}

// What a layer reads: the result of the layer before, and the network's input.
struct LayerInputs {
  const float* main;
  const float* skip;
  Index main_pitch = kTileRows, skip_pitch = kTileRows;
};

// out = W in + biases, for the weights W of layer i. The caller may set how the result is finished,
// and must multiply it. What a skip layer adds is in `out` by then.
inline Product layer_product(const NetworkJob& job, int i, const LayerInputs& in,
                             const float* biases, float* out, int n_rows, Lookahead& lookahead) {
  const Layer& layer = job.layers[i];
  const auto product = [&](const Operand& operand, const float* lines, Index pitch) {
    Product p = product_of({job.params + operand.weights, layer.weights_stride}, lines, pitch, out,
                           kTileRows, lookahead);
    p.n_rows = layer.n_outputs;
    p.n_terms = operand.n_inputs;
    p.n_columns = whole_vectors(n_rows);
    p.row_biases = biases;
    return p;
  };
  Product p = product(layer.main, in.main, in.main_pitch);
  if (layer.skip.n_inputs) {
    multiply(product(layer.skip, in.skip, in.skip_pitch));
    p.resumes = true;
  }
  return p;
}

// Layer i, from `in` to out.values. A ReLU is part of the product, unless its slopes are wanted.
inline void apply_layer(const NetworkJob& job, int i, const LayerInputs& in,
                        const ActivationTiles& out, Lookahead& lookahead, const Matrix& kept = {}) {
  const Layer& layer = job.layers[i];
  Product p = layer_product(job, i, in, biases_of(job, layer), out.values, out.n_rows, lookahead);
  if (layer.activation == Activation::relu && !out.slopes) p.finish = Finish::relu;
  lookahead.add(kept, layer.n_outputs, 0, {0, out.n_rows});
  multiply(p);
  store_tile(out.values, out.n_rows, layer.n_outputs, kept, 0);
  if (p.finish != Finish::relu) activate(layer, out);
}

inline void forward_tile(const NetworkJob& job, Sheet x, const Matrix& y, Index row, int n_rows,
                         const ForwardScratch& scratch, Lookahead& lookahead) {
  const int n_outputs = job.layers[job.n_layers - 1].n_outputs;
  lookahead.add(y, n_outputs, row, {row, row + n_rows});
  LayerInputs in{x.data, x.data, x.pitch, x.pitch};
  for (int i = 0; i < job.n_layers; ++i) {
    float* out = scratch.outputs[i % 2];
    apply_layer(job, i, in, {out, nullptr, nullptr, job.layers[i].n_outputs, n_rows}, lookahead,
                kept_of(job, i, row));
    in.main = out, in.main_pitch = kTileRows;
  }
  store_tile(in.main, n_rows, n_outputs, y, row);
}

inline void network_forward(const NetworkJob& job, const Forward& call, Rows rows,
                            const ForwardScratch& scratch) {
  for_each_tile(rows, [&](Index row, int n_rows) {
    load_tile(call.x, row, n_rows, n_inputs_of(job), scratch.x);
    Lookahead lookahead;
    lookahead.add(call.x, n_inputs_of(job), row + kTileRows, rows);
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
      lookahead.add(tile + kTileRows, x.pitch, n_inputs_of(job), kTileRows);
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
