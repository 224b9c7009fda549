// How a network kernel divides its work. The host includes this too.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

struct Tiling {
  int tiles;       // of samples, for one sub-group
  int sub_groups;  // in a work-group
  int min_groups;  // that should fit on a core
  int resident;    // the weights are in local memory; otherwise they are streamed through the cache
  int prefetch;    // the next rows are fetched into the cache ahead of use

  // Backward only. A layer is cut into panels of at most the kernel's width squared, and a
  // sub-group sums the gradient of patch_out x patch_in blocks of each.
  int patch_out = 1;
  int patch_in = 1;
  int kept = 0;         // every hidden layer has its own slot in local memory, so none is stashed
  int kept_input = 0;   // and so has the input
  int held_panels = 0;  // the gradients of this many panels stay in registers

  int teams = 0;  // the matrix unit is Hopper's WarpGroups

  // Backward only.
  int first_held = 0;  // the first of the held panels
  int carried = 0;     // unless kept, the activations of this many last layers wait in registers
  int staggered = 0;   // half of the sub-groups write a layer's gradient after the others

  // Sub-groups beyond one for each patch split the samples among them, and have slabs of their own.
  TDNN_SHARED int splits(int hidden_tiles) const {
    return sub_groups * patch_out * patch_in / (hidden_tiles * hidden_tiles);
  }
  // The slots of local memory that hold staged activations, and one for the deltas.
  TDNN_SHARED int n_slots(const Layers& layers) const { return (kept ? layers.n_hidden : 1) + 1; }
};

// The Intel kernels are built ahead of time, with one tiling for each unit and width. A lane has
// 512 bytes of registers, or 1024 in large-GRF mode, which only devices with XMX have.
TDNN_SHARED Tiling intel_forward_tiling(bool xmx, int width, bool resident) {
  return {xmx && width < 128 ? 2 : 1, 32, 1, resident, 0};
}

TDNN_SHARED Tiling intel_backward_tiling(bool xmx, int width, int order) {
  const int tiles = order == 2 || width < (xmx ? 64 : 32) ? 2 : 1;
  const int sub_groups = width == 128 && tiles == 2 ? 8 : 16;  // two slots in 64 KiB, or 128 KiB
  const int blocks = width == 128 ? 64 / sub_groups : 1;
  return {tiles, sub_groups, 4, 0, 0, blocks > 1 ? blocks / 2 : 1, blocks > 1 ? 2 : 1};
}

TDNN_SHARED bool intel_large_registers(bool xmx, int width, bool is_backward) {
  return xmx && (is_backward || width > 16);
}

}  // namespace tdnn::kernels::mlp
