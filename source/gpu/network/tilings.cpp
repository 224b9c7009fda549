#include "gpu/network/tilings.h"

#include <algorithm>

namespace tdnn::gpu {
namespace {

constexpr int kReservedLocalBytes = 1024;  // by CUDA, for each work-group

int groups_that_fit(const DeviceInfo& info, Index local_bytes, int most) {
  return int(
      std::clamp<Index>(info.core_local_bytes / (local_bytes + kReservedLocalBytes), 1, most));
}

}  // namespace

int forward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  return tiling.resident ? layout.layers.packed_bytes() : 0;
}

Index backward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  const mlp::Layers& layers = layout.layers;
  const Index tiles =
      tiling.n_slots(layers) * layers.hidden_tiles + (tiling.kept_input ? layers.in_tiles(0) : 0);
  const int rows = tiling.sub_groups * tiling.tiles * layout.tile_rows;
  // A team reads the full width, also of a narrower input.
  const int overrun = tiling.teams && tiling.kept_input ? layers.hidden_tiles * 256 : 0;
  return forward_local_bytes(layout, tiling) + tiles * rows * 32 + overrun;
}

mlp::Tiling forward_tiling(const NetworkLayout& layout) {
  const DeviceInfo& info = layout.info();
  const bool resident = layout.layers.packed_bytes() <= info.max_local_bytes;
  if (!info.compiles_on_demand) {
    return mlp::intel_forward_tiling(layout.has_xmx(), layout.width, resident);
  }
  mlp::Tiling tiling{2, 8, 1, resident, layout.width == 128};
  const int wanted = layout.width == 128 ? 1 : layout.width == 64 ? 2 : 4;
  tiling.min_groups = groups_that_fit(info, forward_local_bytes(layout, tiling), wanted);
  tiling.sub_groups *= wanted / tiling.min_groups;
  return tiling;
}

mlp::Tiling backward_tiling(const NetworkLayout& layout, const mlp::BackwardShape& shape) {
  const DeviceInfo& info = layout.info();
  const mlp::Layers& layers = layout.layers;
  const int order = shape.v ? 2 : 1;
  mlp::Tiling tiling;
  const auto fits = [&] { return backward_local_bytes(layout, tiling) <= info.max_local_bytes; };
  if (!info.compiles_on_demand) {
    tiling = mlp::intel_backward_tiling(layout.has_xmx(), layout.width, order);
  } else {
    switch (layout.width) {
      case 16: tiling = {2, 4, 4, 0, 1, 1, 1}; break;
      case 32: tiling = {2, 4, 3, 0, 1, 1, 1}; break;
      case 64: tiling = {2, 8, 1, 0, 1, 2, 1}; break;
      default: tiling = {order, 8 / order, 1, 0, 1, 4, 2 * order};
    }
    const int n_panels = layers.chunks(layers.in_tiles(0)) + layers.n_hidden - 1 +
                         layers.chunks(layers.out_tiles(layers.n_hidden));
    if (shape.dparams && n_panels * tiling.patch_out * tiling.patch_in <= 12) {
      tiling.held_panels = n_panels;
    }
    tiling.resident = 1;
    tiling.resident = fits();
    tiling.kept = 1;
    tiling.kept = fits();
    tiling.kept_input = tiling.kept && shape.dparams;
    tiling.kept_input &= fits();
  }
  tiling.min_groups =
      groups_that_fit(info, backward_local_bytes(layout, tiling), tiling.min_groups);
  return tiling;
}

}  // namespace tdnn::gpu
