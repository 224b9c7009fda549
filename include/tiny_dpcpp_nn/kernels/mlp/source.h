// Where a network's input comes from, and where its gradient goes. An encoding can take the place
// of RowSource: see encoding/network_source.h.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/rows.h"

namespace tdnn::kernels::mlp {

// The input is x itself. All lanes call these together. A tile is the features from 16 * tile on of
// the Unit::kRows rows from first_row on, some or all of which may lie past the end. With a
// buffer, those rows of own_input() are in it.
struct RowSource {
  using Args = NoSourceArgs;  // a source for backward has no others

  static TDNN_DEVICE const Matrix& own_input(const Pass& pass) { return pass.x; }

  template <class C>
  static TDNN_DEVICE typename C::Tile load(const Args&, const Pass& pass, const Rows<C>& x,
                                           Index first_row, int tile,
                                           const PrefetchBuffer& buffer = {}) {
    if (buffer.row_bytes) return x.in(buffer).load_tile(0, tile, pass.input_padding);
    return x.load_tile(first_row, tile, pass.input_padding);
  }

  template <int kCount, class C>
  static TDNN_DEVICE void prefetch(const Pass&, const Rows<C>& x, Index first_row,
                                   const PrefetchBuffer& buffer = {}) {
    if (!buffer.row_bytes) x.template prefetch<kCount>(first_row);
  }

  // Takes the gradient of each tile of one set of rows, once and in ascending order.
  template <class C>
  struct Sink {
    TDNN_DEVICE void store(const Pass&, const Rows<C>& dx, Index first_row, int tile,
                           const typename C::Sums& sums, const PrefetchBuffer& = {}) {
      dx.store(first_row, tile, sums);
    }
  };
};

}  // namespace tdnn::kernels::mlp
