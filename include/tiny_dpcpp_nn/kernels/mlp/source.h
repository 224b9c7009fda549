// Where a network's input comes from, and where its gradient goes. An encoding can take the place
// of RowSource: see encoding/network_source.h.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/rows.h"

namespace tdnn::kernels::mlp {

// The input is x itself. All lanes call these together. A tile is the features from 16 * tile on of
// the Unit::kRows rows from first_row on, some or all of which may lie past the end. With a
// buffer, those rows of own_input() are in it.
struct RowSource {
  using Args = NoSourceArgs;  // only a source with a Stage has others

  static TDNN_DEVICE const Matrix& own_input(const Pass& pass) { return pass.x; }

  template <class C>
  static TDNN_DEVICE typename C::Tile load(const Pass& pass, const Rows<C>& x, Index first_row,
                                           int tile, const PrefetchBuffer& buffer = {}) {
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

// The narrow forward kernel reads its source through the source's own Stage, if the tiling gives
// each sub-group local memory for one, and otherwise through this. begin() comes before each set of
// the sub-group's rows, and load() gives a tile of their m-th Unit::kRows.
template <class C, class Source>
struct NoStage {
  const Pass& pass;

  TDNN_DEVICE void begin(Index) {}
  TDNN_DEVICE typename C::Tile load(const Rows<C>& x, Index first_row, int m, int tile,
                                    const PrefetchBuffer& buffer) const {
    constexpr int kRows = C::Unit::kRows;
    return Source::load(pass, x, first_row + m * kRows, tile, buffer.from(m * kRows));
  }
};

}  // namespace tdnn::kernels::mlp
