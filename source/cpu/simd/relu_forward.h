// The forward pass of a ReLU network, with one neuron a lane. A sample's zeros can then be skipped,
// and the caller's matrices need no transposing. The weights do, once a call.
#pragma once

#include "cpu/simd/network_forward.h"
#include "cpu/simd/sparse_product.h"

namespace tdnn::cpu::TDNN_ISA {

// Layer i, which has transposed weights. `x` is the network's input.
inline void apply_to_rows(const NetworkJob& job, int i, Factor in, Factor x, float* out,
                          Index out_stride, int n_rows, PrefetchList& prefetches) {
  const Layer& layer = job.layers[i];
  const auto product = [&](const Columns& columns, Factor rows) {
    return product_of(rows, job.transposed + columns.transposed, layer.transposed_stride, out,
                      out_stride, {n_rows, columns.n_inputs, layer.n_outputs}, prefetches);
  };
  Product p = layer.skip.n_inputs ? product(layer.skip, x) : product(layer.main, in);
  p.column_biases = biases_of(job, i);
  if (layer.skip.n_inputs) {
    multiply(p);
    p = product(layer.main, in);
    p.resumes = true;
  }
  if (layer.activation == Activation::relu) p.finish = Finish::relu;
  i == 0 ? multiply(p) : multiply_sparse(p, job.is_wide);
}

// The output layer with one sample a lane, which suits any width and activation.
inline void apply_to_lines(const NetworkJob& job, float* hidden, float* spare,
                           const ActivationTiles& out, int n_rows, PrefetchList& prefetches) {
  const int last = job.n_layers - 1;
  load_tile({hidden, job.hidden_stride}, 0, n_rows, job.layers[last].main.n_inputs,
            {spare, job.pitch});
  LineProducts(job, job.pitch, n_rows, prefetches).apply_layer(last, {{spare, job.pitch}, {}}, out);
}

inline void relu_forward_tile(const NetworkJob& job, Factor x, const Matrix& y, Index row,
                              int n_rows, const ForwardScratch& scratch, PrefetchList& prefetches) {
  const int last = job.n_layers - 1, n_outputs = job.layers[last].n_outputs;
  plan_prefetch(prefetches, y, {row, row + n_rows}, n_outputs);
  float* hidden = nullptr;
  Factor in = x;
  for (int i = 0; i < last; ++i) {
    hidden = scratch.outputs[i % 2];
    const Matrix kept = kept_of(job, i, row);
    plan_prefetch(prefetches, kept, {0, n_rows}, job.layers[i].n_outputs);
    apply_to_rows(job, i, in, x, hidden, job.hidden_stride, n_rows, prefetches);
    in = {hidden, job.hidden_stride, 1};
    if (kept.data) {
      copy_rows(hidden, job.hidden_stride, row_of(kept, 0), kept.stride, n_rows,
                job.layers[i].n_outputs);
    }
  }
  if (job.layers[last].main.transposed >= 0) {
    return apply_to_rows(job, last, in, x, row_of(y, row), y.stride, n_rows, prefetches);
  }
  apply_to_lines(job, hidden, scratch.outputs[last % 2], {hidden}, n_rows, prefetches);
  store_tile({hidden, job.pitch}, n_rows, n_outputs, y, row);
}

inline void relu_forward(const NetworkJob& job, const Forward& call, Rows rows,
                         const ForwardScratch& scratch) {
  for_each_input_tile(job, call.x, rows, [&](Index row, int n_rows, PrefetchList& prefetches) {
    relu_forward_tile(job, {row_of(call.x, row), call.x.stride, 1}, call.y, row, n_rows, scratch,
                      prefetches);
  });
}

inline void relu_forward_features(const NetworkJob& job, Lines x, const Matrix& y, Rows rows,
                                  const ForwardScratch& scratch) {
  for_each_feature_tile(
      job, x, rows, [&](Lines tile, Index row, int n_rows, PrefetchList& prefetches) {
        relu_forward_tile(job, {tile.data, 1, tile.pitch}, y, row, n_rows, scratch, prefetches);
      });
}

}  // namespace tdnn::cpu::TDNN_ISA
