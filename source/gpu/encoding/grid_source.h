// An encoding's only grid, looked up inside the network's forward kernel. Each pair of a grid and a
// network is a kernel of its own, so this exists only under NVIDIA's policy.
#pragma once

#include <tuple>

#include "gpu/encoding/fused_parts.h"
#include "gpu/encoding/grid.h"
#include "gpu/network/forward.h"

namespace tdnn::gpu {

class GridSource {
 public:
  // Null if the encoding has no such grid.
  static std::unique_ptr<GridSource> of(const NetworkLayout& layout, const EncodingSpec& encoding);
  GridSource(const NetworkLayout& layout, const EncodingSpec& encoding, const EncodingPart& grid);

  // Whether this beats writing the grid's features first.
  bool is_faster(const EncodedForward& call) const { return route(call) != Route::none; }
  std::size_t workspace_bytes(const EncodedForward& call) const;
  void forward(const EncodedForward& call, const Context& context) const;

 private:
  enum class Route { none, words, table, cast_table };

  Route route(const EncodedForward& call) const;
  mlp::Tiling tiling(Route route) const;
  const ForwardPass& network(Route route, const kernels::GridShape& shape,
                             const EncodedForward& call) const;
  void forward_from_words(const EncodedForward& call, const PartCall& grid_call,
                          const Context& context) const;
  const void* cast_table(const PartCall& call) const;

  NetworkLayout layout_;
  FusedParts parts_;
  Grid grid_;
  const GridPlan& plan_;
  Pass all_;
  int first_input_;
  int hashed_levels_ = 0;  // a bit for each
  KernelMemo kernels_;
  std::size_t network_bytes_;  // its share of the workspace, which comes first
  Memo<std::tuple<Route, int, int, bool>, ForwardPass> networks_;
};

}  // namespace tdnn::gpu
