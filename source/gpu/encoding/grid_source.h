// An encoding's only grid, whose features reach the network's forward kernel without passing
// through rows: as columns of words or, under NVIDIA's policy, looked up by that kernel itself.
#pragma once

#include "gpu/encoding/fused_parts.h"
#include "gpu/encoding/grid.h"

namespace tdnn::gpu {

class GridSource {
 public:
  // Null if the encoding has no such grid.
  static std::unique_ptr<GridSource> of(const NetworkLayout& layout, const EncodingSpec& encoding);
  GridSource(const NetworkLayout& layout, const EncodingSpec& encoding, const EncodingPart& grid);

  // Whether this beats writing the grid's features as rows first.
  bool is_faster(const EncodedForward& call) const { return route(call).has_value(); }
  // The network's workspace follows this.
  std::size_t workspace_bytes(const EncodedForward& call) const;
  void forward(const EncodedForward& call, const Context& context) const;

 private:
  // Words, if `gather` has any. Otherwise the network looks up the first levels, and the grid's own
  // kernel writes any others as rows.
  struct Route {
    Grid::Gather gather;
    int n_table_levels;
  };

  struct Key {
    kernels::FusedShape fused;
    kernels::GridShape grid;
  };

  std::optional<Route> route(const EncodedForward& call) const;
  // Those rows, where the call has none for them.
  std::size_t row_bytes(const EncodedForward& call, const Route& route) const;
  const ForwardPass& network(const Route& route, const kernels::GridShape& shape,
                             const EncodedForward& call) const;

  NetworkLayout layout_;
  FusedParts parts_;
  Grid grid_;
  const GridPlan& plan_;
  Pass all_;
  int first_input_, first_output_;
  int hashed_levels_ = 0;  // a bit for each
  Memo<decltype(as_array(Key{})), ForwardPass> networks_;
};

}  // namespace tdnn::gpu
