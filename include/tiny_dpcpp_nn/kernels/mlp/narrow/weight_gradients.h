// Sums deltas times inputs over a work-group's samples, one panel of a layer at a time.
//
// The sums of as many panels as fit are held in registers for the whole launch. The others are
// added to the work-group's slab in global memory after each set of samples.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/dynamic_sums.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/warp_group_sums.h"

namespace tdnn::kernels::mlp {

// The first kBiased of a sub-group's tiles count towards the biases.
template <class C, int kBiased>
class WeightGradients {
  using Unit = typename C::Unit;
  using P = Patches<C>;
  static TDNN_DEVICE auto algorithm() {
    if constexpr (C::kWarpGroups) {
      return WarpGroupSums<C>{};
    } else if constexpr (C::kIsFixed) {
      return FixedSums<C>{};
    } else {
      return DynamicSums<C>{};
    }
  }

 public:
  using Held = typename P::Held;

  TDNN_DEVICE WeightGradients(Held& held, const Layers& layers, const BackwardArgs& args)
      : held_(held), own_(layers, args), slab_is_set_(args.slabs_are_set) {}

  // Orders the writing of slots against add(). A sub-group that reads only its own samples waits
  // for no other.
  static TDNN_DEVICE void sync() {
    if constexpr (C::kWarpGroups) Unit::wait();
    if constexpr (P::kCount == 1 && (Slot<C>::kParts == 1 || Slot<C>::kAlternates)) {
      arch::sync_sub_group();
    } else {
      arch::sync_group();
    }
  }

  TDNN_DEVICE void add(int layer, int chunk, Slot<C> deltas, Slot<C> inputs) {
    const Panel panel = own_.panel(layer, chunk);
    algorithm().add(own_, held_, panel, deltas, inputs, slab_is_set_);
    if (own_.layers.bias && panel.first_in == 0) add_biases(panel, deltas);
  }

  // Call after the last add() of a set of samples.
  TDNN_DEVICE void next_samples() { slab_is_set_ = true; }

  // Writes the held panels.
  TDNN_DEVICE void finish(bool slabs_were_set) {
    const Layers& layers = own_.layers;
    TDNN_UNROLL
    for (int i = 0; i < P::kHeld; i++) {
      const int index = P::kFirstHeld + i, past_inputs = index - layers.first_panel(1) + 1;
      if (index >= layers.n_panels()) continue;
      const int layer = past_inputs < 0 ? 0 : P::min(past_inputs, layers.n_hidden);
      const Panel panel = own_.panel(layer, index - layers.first_panel(layer));
      algorithm().write(own_, held_[i], panel, slabs_were_set);
    }
  }

 private:
  // A bias is a weight whose input is 1.
  static TDNN_DEVICE auto ones() {
    if constexpr (Slot<C>::kAlternates) {
      return Unit::ones(kBiased == 2);
    } else {
      return Unit::ones();
    }
  }

  TDNN_DEVICE void add_biases(const Panel& panel, Slot<C> deltas) const {
    constexpr int kSteps = Slot<C>::kAlternates ? P::kSteps : P::kSteps * kBiased / C::kTiles;
    const int first = own_.layers.n_blocks() + panel.layer * C::kHiddenTiles + panel.first_out;
    TDNN_NO_UNROLL
    for (int out = P::number(); out < panel.n_outs; out += P::kCount) {
      typename Unit::Gradient sums{};
      const Slot<C> own = deltas.from(out, own_.split);
      TDNN_UNROLL_BY(C::kIsFixed ? C::kUnroll : C::kTiling.unrolled_steps)
      for (int step = 0; step < kSteps; step += P::kSplits) {
        if (kSteps % P::kSplits && own_.split + step >= kSteps) break;
        Unit::multiply_outer(sums, Unit::load_deltas(own.block(0, step)), ones());
      }
      Unit::write_gradient(own_.slab + late_offset<C>((first + out) * kBlockFloats), sums,
                           slab_is_set_);
    }
  }

  Held& held_;
  const P own_;
  bool slab_is_set_;
};

}  // namespace tdnn::kernels::mlp
