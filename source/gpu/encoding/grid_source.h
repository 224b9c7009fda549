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
  struct Route {
    Grid::Gather gather;
    int n_sets;  // that the network looks up at a time, or 0 if the grid's kernels write words
  };

  struct Key {
    kernels::FusedShape fused;
    kernels::GridShape grid;
    int n_sets;
  };

  std::optional<Route> route(const EncodedForward& call) const;
  // Of a network that looks features up, this many sets of rows at a time.
  mlp::Tiling tiling(int n_sets) const;
  // The rows that the device takes with one set for each sub-group.
  Index rows_at_once() const;
  bool can_look_up() const;
  // The sets of rows in a sweep, or 0 if sweeps do not pay.
  int plan_sweep() const;
  const ForwardPass& network(const Route& route, kernels::GridShape shape,
                             const EncodedForward& call) const;

  NetworkLayout layout_;
  FusedParts parts_;
  Grid grid_;
  const GridPlan& plan_;
  Pass all_;
  int first_input_;
  kernels::TableLayout table_;
  bool looks_up_;
  int swept_sets_;
  Memo<decltype(as_array(Key{})), ForwardPass> networks_;
};

}  // namespace tdnn::gpu
