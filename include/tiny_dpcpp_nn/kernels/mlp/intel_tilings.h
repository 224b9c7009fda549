// The tilings of Intel's policy: one for each matrix unit and width, since its kernels are built
// ahead of time. The host includes this too.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/tiling.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/args.h"

namespace tdnn::kernels::mlp {

// A lane has 512 bytes of registers in a sub-group of 8 or 16, or 1024 in large-GRF mode, which
// only devices with XMX have. Sub-groups of 32 are tensor cores that stand in for Arc B.
struct IntelTilings {
  int n_lanes;
  bool is_plain;  // there is no matrix instruction
  int width = 0;  // which the wide kernels do not depend on

  // Whether the narrow kernel fits in the registers. If not, the wide one runs. Forward is order
  // 0.
  TDNN_ANYWHERE bool is_narrow(int order) const {
    if (order == 2) return width <= (is_plain ? 32 : 64);
    return width <= (is_plain || (order == 1 && n_lanes == 8) ? 64 : 128);
  }

  TDNN_ANYWHERE Tiling forward(bool resident) const {
    Tiling tiling;
    tiling.tiles = !is_plain && width < 128 ? 2 : 1;
    tiling.sub_groups = n_lanes == 32 ? 16 : 32;
    tiling.resident = resident;
    tiling.prefetch = !is_plain;
    return tiling;
  }

  // Arc A's work-groups have too little local memory for that.
  TDNN_ANYWHERE bool has_local_backward(int order) const {
    return n_lanes >= 16 && width <= 64 && order == 1;
  }

  // If `is_local`, the weights and all activations are in local memory.
  TDNN_ANYWHERE Tiling backward(int order, bool is_local) const {
    Tiling tiling;
    tiling.tiles = order == 2 || width < (is_plain ? 32 : n_lanes == 8 ? 128 : 64) ? 2 : 1;
    tiling.sub_groups = 16;
    if (width == 128) tiling.patch_in = tiling.patch_out = 2;
    if (width >= 64 && (order == 2 || is_plain)) tiling.output_passes = 2;
    tiling.streamed_outputs = is_plain || width >= (n_lanes == 8 ? 64 : 128);
    tiling.prefetch = !is_plain;
    // As far as the registers allow.
    const bool has_room = width <= 64 && order == 1;
    tiling.unrolled_steps = is_plain ? 1 : has_room && n_lanes >= 16 ? 16 : 4;
    tiling.masks_from_registers = has_room && !is_plain && n_lanes != 16 && !is_local;
    if (n_lanes >= 16 && has_room) tiling.held_panels = 5;
    tiling.resident = tiling.kept = is_local;
    if (is_local && width == 32) tiling.tiles = 1;
    return tiling;
  }

  // A work-group has 256 rows. Its ring leaves room for as many groups as a core has threads for.
  TDNN_ANYWHERE Tiling wide() const {
    Tiling tiling;
    tiling.sub_groups = n_lanes == 8 ? 32 : 16;
    tiling.ring = is_plain ? 8 : 32;
    return tiling;
  }

  TDNN_ANYWHERE PanelTiling panels() const {
    PanelTiling tiling;
    tiling.sub_groups = 16;
    tiling.inputs = is_plain ? 1 : n_lanes == 8 ? 4 : 8;
    tiling.steps = n_lanes == 8 ? 1 : 2;
    return tiling;
  }

  TDNN_ANYWHERE bool has_large_registers(bool is_backward) const {
    return !is_plain && (is_backward || width != 16);
  }
};

}  // namespace tdnn::kernels::mlp
