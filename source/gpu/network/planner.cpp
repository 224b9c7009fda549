#include "gpu/network/planner.h"

#include <algorithm>
#include <sstream>

#include "gpu/network/layout.h"

namespace tdnn::gpu {
namespace {

int ring_bytes(const mlp::Tiling& tiling) {
  return tiling.ring * mlp::kStripBytes + tiling.warp_groups * mlp::kPageBarrierBytes;
}

std::string describe(const NetworkLayout& layout, const mlp::Tiling& tiling, Index local_bytes) {
  std::ostringstream text;
  text << "width " << layout.width << ", " << tiling.sub_groups << " sub-groups of "
       << tiling.tiles * layout.tile_rows << " rows"
       << (tiling.warp_groups ? " in warp groups, " : ", ") << local_bytes
       << " bytes of local memory, weights " << (tiling.resident ? "resident" : "streamed")
       << (tiling.ring ? " as strips" : "") << (tiling.prefetch ? ", prefetch" : "");
  return text.str();
}

}  // namespace

const NetworkPlanner& NetworkPlanner::of(Policy policy) {
  return policy == Policy::intel ? intel_planner() : nvidia_planner();
}

int forward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  if (tiling.ring) {
    const int n_strips = mlp::StripLayout::forward(layout.layers).n_strips();
    return tiling.resident ? n_strips * mlp::kStripBytes : ring_bytes(tiling);
  }
  return tiling.forward_weight_bytes(layout.layers) + tiling.sub_groups * tiling.stage_bytes;
}

Index backward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  if (tiling.ring) return ring_bytes(tiling);
  const mlp::Layers& layers = layout.layers;
  const Index tiles =
      tiling.n_slots(layers) * layers.hidden_tiles + (tiling.kept_input ? layers.in_tiles(0) : 0);
  const int rows = tiling.sub_groups * tiling.tiles * layout.tile_rows;
  // A warp group reads the full width, also of a narrower input. compute-sanitizer takes that for
  // one run.
  const int overrun =
      tiling.warp_groups && tiling.kept_input ? layers.hidden_tiles * mlp::kBlockBytes : 0;
  return tiling.resident * layout.packed_bytes(!layout.has_tensor_cores()) + tiles * rows * 32 +
         overrun;
}

int collected_bytes(const mlp::Tiling& tiling, int access, int n_columns) {
  return tiling.sub_groups * tiling.tiles * mlp::collected_bytes(access, n_columns);
}

int buffer_bytes(const mlp::Tiling& tiling, int row_bytes) {
  return tiling.sub_groups * tiling.tiles * 16 * row_bytes;
}

int added_bytes(const mlp::Tiling& tiling, const mlp::BackwardShape& shape) {
  return buffer_bytes(tiling, shape.buffered_row_bytes()) + tiling.own_collected_bytes(shape);
}

std::string describe_forward(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  return describe(layout, tiling, forward_local_bytes(layout, tiling)) +
         (tiling.stage_bytes ? ", features staged" : "");
}

std::string describe_backward(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  std::ostringstream text;
  text << describe(layout, tiling, backward_local_bytes(layout, tiling));
  if (tiling.ring) return text.str() + ", activations and deltas recorded";
  text << ", activations " << (tiling.kept ? "kept" : "stashed")
       << (tiling.kept_input ? " with the input" : "");
  if (tiling.carried) text << " but for " << tiling.carried << " carried";
  text << ", patches of " << tiling.patch_out << " x " << tiling.patch_in << " blocks, "
       << std::min(tiling.held_panels, layout.layers.n_panels()) << " of "
       << layout.layers.n_panels() << " panels held" << (tiling.staggered ? ", staggered" : "")
       << ", " << tiling.min_groups << " work-groups a core";
  return text.str();
}

}  // namespace tdnn::gpu
