// How a network kernel divides its work. The host includes this too.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

constexpr int kLayerPages = 4;          // of PagedWeights
constexpr int kPageBarrierBytes = 256;  // that follow the pages of a PageRing

struct Tiling {
  int tiles = 1;       // of samples, for one sub-group
  int sub_groups = 1;  // in a work-group
  int min_groups = 1;  // that should fit on a core
  int resident = 0;    // the weights are in local memory; otherwise they are streamed
  int prefetch = 0;    // the next rows are fetched into the cache ahead of use

  // Backward only. A layer is cut into panels of at most the kernel's width squared, and a
  // sub-group sums the gradient of patch_out x patch_in blocks of each.
  int patch_out = 1;
  int patch_in = 1;
  int kept = 0;         // every hidden layer has its own slot in local memory, so none is stashed
  int kept_input = 0;   // and so has the input
  int held_panels = 0;  // the gradients of this many panels stay in registers

  int warp_groups = 0;  // the matrix unit is Hopper's WarpGroups

  // Backward only.
  int first_held = 0;     // the first of the held panels
  int carried = 0;        // unless kept, the activations of this many last layers wait in registers
  int staggered = 0;      // half of the sub-groups write a layer's gradient after the others
  int output_passes = 1;  // the last hidden layer's deltas are summed in this many parts
  int streamed_outputs = 0;  // the outputs are recomputed from one tile of activations at a time

  int unrolled_steps = 1;        // of a weight gradient's sum, with sizes given at run time
  int masks_from_registers = 0;  // a layer's stashed ReLUs are read once, and not again as a mask

  int ring = 0;  // strips of weights in local memory. If not 0, the kernel is one of mlp/wide.

  int stage_bytes = 0;  // of local memory, that each sub-group has for forward's source

  // Whether forward's weights are PagedWeights.
  TDNN_ANYWHERE bool is_paged() const { return warp_groups && !resident && !ring; }
  // The local memory of the narrow forward kernel's weights.
  TDNN_ANYWHERE int forward_weight_bytes(const Layers& layers) const {
    if (resident) return layers.packed_bytes();
    const int page_bytes = layers.hidden_tiles * layers.hidden_tiles * kBlockBytes;
    if (!warp_groups) return page_bytes;
    return layers.n_blocks() * kBlockBytes + (kLayerPages + 1 - layers.n_hidden) * page_bytes +
           kPageBarrierBytes;
  }

  // Sub-groups beyond one for each patch split the samples among them, and have slabs of their own.
  TDNN_ANYWHERE int splits(int hidden_tiles) const {
    return sub_groups * patch_out * patch_in / (hidden_tiles * hidden_tiles);
  }
  // The slots of local memory that hold activations, and one for the deltas.
  TDNN_ANYWHERE int n_slots(const Layers& layers) const { return (kept ? layers.n_hidden : 1) + 1; }
  // What a collected dx needs beside the slots. Warp groups write it after a barrier that frees the
  // activations' slots, so it goes there if it fits.
  TDNN_ANYWHERE int own_collected_bytes(const BackwardShape& shape) const {
    const int bytes = collected_bytes(shape.dx, shape.layers.n_inputs);
    const int free_bytes =
        warp_groups * kept_input * shape.layers.n_hidden * shape.layers.hidden_tiles * kBlockBytes;
    return bytes <= free_bytes ? 0 : sub_groups * tiles * bytes;
  }
};

}  // namespace tdnn::kernels::mlp
