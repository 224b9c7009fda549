// Which weight gradients a sub-group sums, and where they go. A layer is cut into panels, and each
// sub-group owns a patch of every panel, for all of the work-group's samples or a share of them.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/slot.h"
#include "tiny_dpcpp_nn/kernels/mlp/tile.h"

namespace tdnn::kernels::mlp {

struct Panel {
  int index, layer;
  int first_out, first_in, n_outs, n_ins;  // in tiles
};

template <class C>
struct Patches {
  using Unit = typename C::Unit;
  static constexpr int kHidden = C::kHiddenTiles, kSteps = Slot<C>::kSteps;
  static constexpr int kOuts = C::kTiling.patch_out, kIns = C::kTiling.patch_in;
  static constexpr int kOutStride = kHidden / kOuts, kInStride = kHidden / kIns;
  // Patches interleave, so that a narrow panel still spreads over many sub-groups. wgmma needs
  // adjacent inputs.
  static constexpr int kInStep = C::kWarpGroups ? 1 : kInStride;
  static constexpr int kCount = kOutStride * kInStride, kSplits = C::kSubGroups / kCount;
  static constexpr int kHeld = C::kTiling.held_panels, kFirstHeld = C::kTiling.first_held;
  static_assert(kSplits > 0 && kSteps % kSplits == 0);

  using Patch = typename Unit::Gradient[kOuts][kIns];
  // The kernel's own variable, zeroed. As a member it would keep the whole object, shape and all,
  // in memory until the loops that index it are unrolled, which needs the shape.
  using Held = Patch[kHeld ? kHeld : 1];

  const Layers layers;
  const int out, in, split;  // the patch's first tiles, and its share of the samples
  float* const slab;

  TDNN_DEVICE Patches(const Layers& given, const BackwardArgs& args)
      : layers(given),
        out(C::kWarpGroups ? number() % kOutStride : number() / kInStride),
        in(C::kWarpGroups ? number() / kOutStride * kIns : number() % kInStride),
        split(kSplits > 1 ? arch::sub_group() / kCount : 0),
        slab(args.slabs +
             Index((arch::group() * kSplits + split) % args.n_slabs) * given.slab_floats()) {}

  static TDNN_DEVICE int min(int a, int b) { return a < b ? a : b; }
  static TDNN_DEVICE unsigned number() { return unsigned(arch::sub_group()) % kCount; }
  static TDNN_DEVICE bool is_held(int panel) {
    return kHeld && panel >= kFirstHeld && panel < kFirstHeld + kHeld;
  }

  // Only a layer with more inputs or outputs than the kernel's width has a chunk other than 0.
  TDNN_DEVICE Panel panel(int layer, int chunk) const {
    const int first_out = layer ? chunk * kHidden : 0, first_in = layer ? 0 : chunk * kHidden;
    const int n_outs = min(kHidden, layers.out_tiles(layer) - first_out);
    const int n_ins = min(kHidden, layers.in_tiles(layer) - first_in);
    return {layers.first_panel(layer) + chunk, layer, first_out, first_in, n_outs, n_ins};
  }
  TDNN_DEVICE int out_tile(int i) const { return out + i * kOutStride; }
  TDNN_DEVICE int in_tile(int j) const { return in + j * kInStep; }
  TDNN_DEVICE bool reaches(const Panel& panel, int i = 0, int j = 0) const {
    return out_tile(i) < panel.n_outs && in_tile(j) < panel.n_ins;
  }
  // Of the patch, in the slab.
  TDNN_DEVICE float* block(const Panel& panel, int i, int j) const {
    const int row = (panel.first_out + out_tile(i)) * layers.in_tiles(panel.layer);
    return slab +
           (layers.first_block(panel.layer) + row + panel.first_in + in_tile(j)) * kBlockFloats;
  }

  // With the sub-group's own products. Only the patch's corner is tested at run time: a block past
  // the panel's edge may be summed from the panel's last tile again, but is never written.
  template <int kUnroll>
  TDNN_DEVICE void multiply(Patch& patch, const Panel& panel, Slot<C> deltas,
                            Slot<C> inputs) const {
    if (!reaches(panel)) return;
    Slot<C> lefts[kOuts], rights[kIns];
    TDNN_UNROLL
    for (int i = 0; i < kOuts; i++)
      lefts[i] = deltas.from(min(out_tile(i), panel.n_outs - 1), split);
    TDNN_UNROLL
    for (int j = 0; j < kIns; j++) rights[j] = inputs.from(min(in_tile(j), panel.n_ins - 1), split);
    TDNN_UNROLL_BY(kUnroll)
    for (int step = 0; step < kSteps; step += kSplits) {
      typename Unit::Inputs right[kIns];
      TDNN_UNROLL
      for (int j = 0; j < kIns; j++) {
        if (j > 0 && j * kInStride >= panel.n_ins) continue;
        right[j] = Unit::load_inputs(rights[j].block(0, step));
      }
      TDNN_UNROLL
      for (int i = 0; i < kOuts; i++) {
        if (i > 0 && i * kOutStride >= panel.n_outs) continue;
        const auto left = Unit::load_deltas(lefts[i].block(0, step));
        TDNN_UNROLL
        for (int j = 0; j < kIns; j++) {
          if (j > 0 && j * kInStride >= panel.n_ins) continue;
          Unit::multiply_outer(patch[i][j], left, right[j]);
        }
      }
    }
  }
};

}  // namespace tdnn::kernels::mlp
