// A network's forward pass, one tile through all layers at a time.
#pragma once

#include "cpu/simd/line_products.h"

namespace tdnn::cpu::TDNN_ISA {

// Where the products of layer i are kept, from `row` on. The result is absent if they are not.
inline Matrix kept_of(const NetworkJob& job, int i, Index row) {
  if (!job.kept.data || job.layers[i].kept < 0) return {};
  const Index offset = (row * job.kept.stride + job.layers[i].kept) * element_bytes(job.kept);
  return {static_cast<char*>(job.kept.data) + offset, job.kept.stride, job.kept.dtype};
}

// `x` is as a product reads it.
inline void forward_tile(const NetworkJob& job, Lines x, const Matrix& y, Index row, int n_rows,
                         const ForwardScratch& scratch, PrefetchList& prefetches) {
  plan_prefetch(prefetches, y, {row, row + n_rows}, n_outputs_of(job));
  const LineProducts products(job, job.pitch, n_rows, prefetches);
  LayerInputs in{x, x};
  for (int i = 0; i < job.n_layers; ++i) {
    float* out = scratch.outputs[i % 2];
    products.apply_layer(i, in, {out}, kept_of(job, i, row));
    in.main = {out, job.pitch};
  }
  store_tile(in.main, n_rows, n_outputs_of(job), y, row);
}

// Calls visit(first row, number of rows, a list that holds the next tile of x).
template <class Visit>
TDNN_INLINE void for_each_input_tile(const NetworkJob& job, const Matrix& x, Rows rows,
                                     Visit visit) {
  PrefetchList prefetches{};
  const auto visit_tile = [&](Index row, int n_rows) {
    prefetches.n_regions = 0;
    const Index next = row + n_rows;
    plan_prefetch(prefetches, x, {next, min(next + n_rows, rows.end)}, n_inputs_of(job));
    visit(row, n_rows, prefetches);
  };
  for_each_tile(rows, visit_tile, job.tile_rows);
}

inline void network_forward(const NetworkJob& job, const Forward& call, Rows rows,
                            const ForwardScratch& scratch) {
  for_each_input_tile(job, call.x, rows, [&](Index row, int n_rows, PrefetchList& prefetches) {
    LineProducts(job, job.pitch, n_rows, prefetches).load_inputs(call.x, row, scratch.x);
    forward_tile(job, {scratch.x, job.pitch}, call.y, row, n_rows, scratch, prefetches);
  });
}

// Calls visit(the tile, first row, number of rows, a list that holds the next tile).
template <class Visit>
TDNN_INLINE void for_each_feature_tile(const NetworkJob& job, Lines x, Rows rows, Visit visit) {
  PrefetchList prefetches{};
  const auto visit_tile = [&](Index row, int n_rows) {
    const Lines tile{x.data + (row - rows.begin), x.pitch};
    prefetches.n_regions = 0;
    if (row + 2 * n_rows <= rows.end) {
      plan_prefetch(prefetches, tile.data + n_rows, sizeof(float) * n_rows, n_inputs_of(job),
                    sizeof(float) * x.pitch);
    }
    visit(tile, row, n_rows, prefetches);
  };
  for_each_tile(rows, visit_tile, job.tile_rows);
}

inline void network_forward_features(const NetworkJob& job, Lines x, const Matrix& y, Rows rows,
                                     const ForwardScratch& scratch) {
  for_each_feature_tile(job, x, rows, [&](Lines tile, Index row, int n_rows, PrefetchList& list) {
    tile = LineProducts(job, job.pitch, n_rows, list).pack(tile, n_inputs_of(job), scratch.x);
    forward_tile(job, tile, y, row, n_rows, scratch, list);
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
