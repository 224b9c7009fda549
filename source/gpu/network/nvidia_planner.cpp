// NVIDIA's policy: each kernel is compiled for one shape, with the tiling that suits it best.
#include "gpu/network/nvidia_planner.h"

#include <algorithm>

#include "gpu/network/candidates.h"

namespace tdnn::gpu {
namespace {

// A kernel that holds gradients has code for each block of weights, which takes time to compile.
constexpr int kMaxUnrolledBlocks = 512;

int groups_that_fit(const DeviceInfo& info, Index local_bytes, int most) {
  return int(std::clamp<Index>(
      info.core_local_bytes / std::max<Index>(1, local_bytes + info.reserved_local_bytes), 1,
      most));
}

bool suits(const Candidate& candidate, const NetworkLayout& layout,
           const mlp::BackwardShape& shape) {
  const mlp::Tiling& tiling = candidate.tiling;
  if (candidate.width != layout.width || (tiling.warp_groups && !layout.info().warp_groups))
    return false;
  if (shape.v && tiling.tiles != 2) return false;
  // Three groups leave too few registers for the gradient of a wide input.
  const bool has_wide_dx = shape.dx && layout.layers.in_tiles(0) > 2;
  if (tiling.warp_groups && tiling.min_groups == 3 && has_wide_dx) return false;
  // Panels and activations together leave no registers for derivatives.
  if (tiling.held_panels && tiling.carried && (!shape.dparams || shape.stashes_derivatives())) {
    return false;
  }
  return !candidate.must_hold_all || !shape.dparams ||
         layout.layers.n_panels() <= tiling.held_panels;
}

// The candidate's tiling, cut down to what the shape needs.
mlp::Tiling tiling_of(const Candidate& candidate, const mlp::BackwardShape& shape) {
  const mlp::Layers& layers = shape.layers;
  mlp::Tiling tiling = candidate.tiling;
  tiling.prefetch = true;
  tiling.carried = std::min(tiling.carried, layers.n_hidden);
  tiling.kept_input = shape.dparams && tiling.kept;
  tiling.staggered = shape.dparams && tiling.staggered;
  // At this width, derivatives take the registers of one panel.
  const int room = tiling.held_panels - (candidate.width == 128 && shape.stashes_derivatives());
  const bool holds = shape.dparams && room > 0 && layers.n_blocks() <= kMaxUnrolledBlocks;
  tiling.held_panels = holds ? std::min(room, layers.n_panels()) : 0;
  if (holds) {  // the hidden layers' panels come first, since the input's may be narrow
    tiling.first_held = std::min(layers.first_panel(1), layers.n_panels() - tiling.held_panels);
  }
  return tiling;
}

bool fits(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  const Index bytes = backward_local_bytes(layout, tiling) + layout.info().reserved_local_bytes;
  return tiling.min_groups * bytes <= layout.info().core_local_bytes;
}

// The mlp::Config of a kernel that is compiled for exactly this tiling and shape.
template <class Shape>
std::string fixed_config(const NetworkLayout& layout, const mlp::Tiling& tiling,
                         const Shape& shape) {
  return "mlp::Config<" + layout.unit_and_width(tiling.warp_groups) + ",mlp::Planned<" +
         fields(tiling) + ">,Fixed<" + fields(shape) + ">>";
}

// Whether the kernels of mlp/wide run the network, unless it has pages or segments.
bool runs_wide(const NetworkLayout& layout) {
  return layout.is_wide || (layout.width == 128 && layout.info().warp_groups &&
                            layout.layers.packed_bytes() > layout.info().max_local_bytes);
}

// A work-group reads all the weights for each set of rows, so more and smaller ones would wait for
// the cache.
mlp::Tiling wide_tiling(const NetworkLayout& layout, bool is_backward) {
  const DeviceInfo& info = layout.info();
  mlp::Tiling tiling;
  tiling.warp_groups = info.warp_groups;
  tiling.prefetch = true;
  // With 128 registers, ptxas would wait for each wgmma of this width before it starts the next.
  const bool needs_registers = layout.width == 128 && info.warp_groups;
  tiling.sub_groups = needs_registers ? 12 : 8;
  tiling.min_groups = layout.width <= 128 && !needs_registers ? 2 : 1;
  tiling.ring = mlp::kMaxRing / tiling.min_groups;
  while (tiling.ring * mlp::kStripBytes > info.max_local_bytes) tiling.ring /= 2;
  const Index strip_bytes =
      Index(mlp::StripLayout::forward(layout.layers).n_strips()) * mlp::kStripBytes;
  tiling.resident = !is_backward && strip_bytes <= info.max_local_bytes;
  return spread(layout, tiling);
}

// For a network that is only too deep to be resident, if its first and last layers fit.
std::optional<mlp::Tiling> paged_tiling(const NetworkLayout& layout) {
  mlp::Tiling tiling;
  tiling.sub_groups = 12;
  tiling.warp_groups = tiling.prefetch = true;
  if (layout.is_wide || forward_local_bytes(layout, tiling) > layout.info().max_local_bytes)
    return {};
  return tiling;
}

class NvidiaPlanner final : public NetworkPlanner {
 public:
  mlp::Tiling forward_tiling(const NetworkLayout& layout) const override {
    if (runs_wide(layout)) return paged_tiling(layout).value_or(wide_tiling(layout, false));
    const DeviceInfo& info = layout.info();
    const int bytes = layout.layers.packed_bytes();
    mlp::Tiling tiling;
    tiling.resident = bytes <= info.max_local_bytes;
    if (layout.width <= 32) {
      tiling.tiles = 2;
      tiling.sub_groups = 8;
      tiling.min_groups = layout.width == 16 ? 4 : 3;
      return spread(layout, tiling);
    }
    tiling.warp_groups = info.warp_groups && tiling.resident;
    if (tiling.warp_groups) {  // one group a core, since each has to pack the weights
      tiling.sub_groups = 16;
      tiling.prefetch = layout.width == 64;
    } else {
      tiling.tiles = 2;
      tiling.sub_groups = layout.width == 64 ? 12 : 8;
      tiling.prefetch = true;
    }
    return tiling;
  }

  mlp::Tiling backward_tiling(const NetworkLayout& layout,
                              const mlp::BackwardShape& shape) const override {
    if (runs_wide(layout) || layout.chooses_wide_backward()) return wide_tiling(layout, true);
    for (const Candidate& candidate : kBackwardCandidates) {
      if (!suits(candidate, layout, shape)) continue;
      mlp::Tiling tiling = tiling_of(candidate, shape);
      if (!fits(layout, tiling)) tiling.kept_input = false;
      if (fits(layout, tiling)) return tiling;
    }
    throw std::runtime_error(layout.info().description +
                             " has too little shared memory for width " +
                             std::to_string(layout.width));
  }

  const Kernel& forward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                               const mlp::ForwardShape& shape,
                               const KernelName& source) const override {
    const std::string type = (tiling.ring ? "mlp::WideForward<" : "mlp::Forward<") +
                             fixed_config(layout, tiling, shape) + "," + source.type + ">";
    return layout.device->kernel(
        {source.header, type, source.constants, describe_forward(layout, tiling)},
        {tiling.sub_groups * layout.n_lanes,
         forward_local_bytes(layout, tiling) + buffer_bytes(tiling, shape.buffered_x) +
             collected_bytes(tiling, shape.y, shape.layers.n_outputs)});
  }

  const Kernel& backward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                                const mlp::BackwardShape& shape,
                                const KernelName& source) const override {
    const std::string type = (tiling.ring ? "mlp::WideBackward<" : "mlp::Backward<") +
                             fixed_config(layout, tiling, shape) + "," +
                             std::to_string(shape.order()) + "," + source.type + ">";
    return layout.device->kernel(
        {source.header, type, {}, describe_backward(layout, tiling)},
        {tiling.sub_groups * layout.n_lanes,
         int(backward_local_bytes(layout, tiling)) + added_bytes(tiling, shape)});
  }

  mlp::PanelTiling panel_tiling(const NetworkLayout& layout) const override {
    mlp::PanelTiling tiling;
    tiling.sub_groups = layout.layers.hidden_tiles;
    tiling.inputs = std::min(layout.layers.hidden_tiles, 8);
    tiling.steps = 4;
    while (tiling.local_bytes() > layout.info().max_local_bytes) tiling.steps /= 2;
    tiling.min_groups =
        groups_that_fit(layout.info(), tiling.local_bytes(), 16 / tiling.sub_groups);
    return tiling;
  }

  const Kernel& panel_kernel(const NetworkLayout& layout,
                             const mlp::PanelTiling& tiling) const override {
    const std::string type = "mlp::RecordGradients<" + layout.unit(layout.info().warp_groups) +
                             ",mlp::PlannedPanels<" + fields(tiling) + ">>";
    return layout.device->kernel({"mlp/wide/gradients.h", type},
                                 {tiling.sub_groups * layout.n_lanes, tiling.local_bytes()});
  }

  bool has_room(const NetworkLayout& layout, const mlp::Tiling& tiling,
                Index local_bytes) const override {
    return tiling.resident && !tiling.ring &&
           tiling.min_groups * (local_bytes + layout.info().reserved_local_bytes) <=
               layout.info().core_local_bytes;
  }
  // At width 128, wgmma needs resident weights, and two slots beside them.
  Index segment_bytes(const NetworkLayout& layout) const override {
    if (layout.width != 128 || !layout.info().warp_groups) return layout.layers.packed_bytes();
    return layout.info().max_local_bytes - (64 << 10);
  }
  bool pairs_tiles() const override { return true; }
  bool shares_slabs() const override { return true; }
};

}  // namespace

const NetworkPlanner& nvidia_planner() {
  static const NvidiaPlanner planner;
  return planner;
}

mlp::Tiling spread(const NetworkLayout& layout, mlp::Tiling tiling) {
  const int sub_groups_per_core = tiling.sub_groups * tiling.min_groups;
  tiling.min_groups =
      groups_that_fit(layout.info(), forward_local_bytes(layout, tiling), tiling.min_groups);
  tiling.sub_groups = sub_groups_per_core / tiling.min_groups;
  return tiling;
}

}  // namespace tdnn::gpu
