// Sums deltas times inputs over a work-group's samples, one panel of a layer at a time.
//
// Each sub-group owns a patch of every panel. The sums of as many panels as fit stay in registers
// for the whole launch. The others are added to the work-group's slab in global memory after each
// set of samples.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/staging.h"
#include "tiny_dpcpp_nn/kernels/mlp/tile.h"

namespace tdnn::kernels::mlp {

// The first kBiased of a sub-group's tiles count towards the biases.
template <class C, int kBiased>
class WeightGradients {
  using Unit = typename C::Unit;
  using Gradient = typename Unit::Gradient;
  static constexpr int kHidden = C::kHiddenTiles, kSteps = Slot<C>::kSteps;
  static constexpr int kOuts = C::kTiling.patch_out, kIns = C::kTiling.patch_in;
  static constexpr int kOutStride = kHidden / kOuts, kInStride = kHidden / kIns;
  static constexpr int kInStep = C::kTeams ? 1 : kInStride;
  static constexpr int kPatches = kOutStride * kInStride;
  static constexpr int kSplits = C::kSubGroups / kPatches;
  static constexpr int kHeld = C::kTiling.held_panels, kFirstHeld = C::kTiling.first_held;
  static constexpr int kNarrow = 2;  // the fewest tiles of inputs that a team multiplies
  static constexpr int kStepUnroll = C::kIsFixed ? C::kUnroll : Unit::kIsPlain ? 1 : 4;
  static_assert(kSplits > 0 && kSteps % kSplits == 0);
  using Patch = Gradient[kOuts][kIns];

 public:
  // The caller's own variable, zeroed. As a member it would keep the whole object, shape and all,
  // in memory until the loops that index it are unrolled, and they unroll only once the shape is
  // known.
  using Held = Patch[kHeld ? kHeld : 1];

  TDNN_DEVICE WeightGradients(Held& held, const Layers& layers, const BackwardArgs& args)
      : held_(held),
        layers_(layers),
        out_(C::kTeams ? patch_number() % kOutStride : patch_number() / kInStride),
        in_(C::kTeams ? patch_number() / kOutStride * kIns : patch_number() % kInStride),
        split_(kSplits > 1 ? arch::sub_group() / kPatches : 0),
        slab_(args.slabs +
              Index((arch::group() * kSplits + split_) % args.n_slabs) * layers.slab_floats()),
        slab_is_set_(args.slabs_are_set) {}

  // Orders staging against add(). A sub-group that reads only its own samples waits for no other.
  static TDNN_DEVICE void sync() {
    if constexpr (C::kTeams) Unit::wait();
    if constexpr (kPatches == 1 && (Slot<C>::kParts == 1 || Slot<C>::kAlternates)) {
      arch::sync_sub_group();
    } else {
      arch::sync_group();
    }
  }

  static TDNN_DEVICE bool is_held(int panel) {
    return kHeld && panel >= kFirstHeld && panel < kFirstHeld + kHeld;
  }

  // Only a layer with more inputs or outputs than the kernel's width has a chunk other than 0.
  TDNN_DEVICE void add(int layer, int chunk, Slot<C> deltas, Slot<C> inputs) {
    const Panel panel = panel_of(layer, chunk);
    if (C::kIsFixed && is_held(panel.index)) {
      multiply(held_[panel.index - kFirstHeld], panel, deltas, inputs);
    } else if (C::kTeams || reaches(panel)) {
      Patch patch{};
      multiply(patch, panel, deltas, inputs);
      wait_for(patch, panel);
      if constexpr (kHeld && !C::kIsFixed) {
        is_held(panel.index) ? hold(patch, panel) : write(patch, panel, slab_is_set_);
      } else {
        write(patch, panel, slab_is_set_);
      }
    }
    if (layers_.bias && panel.first_in == 0) add_biases(panel, deltas);
  }

  // Call after the last add() of a set of samples.
  TDNN_DEVICE void next_samples() { slab_is_set_ = true; }

  TDNN_DEVICE void finish(bool slabs_were_set) {
    if constexpr (kHeld) {
      TDNN_UNROLL
      for (int i = 0; i < kHeld; i++) {
        const int index = kFirstHeld + i, past_inputs = index - layers_.first_panel(1) + 1;
        if (index >= layers_.n_panels()) continue;
        const int layer = past_inputs < 0 ? 0 : min(past_inputs, layers_.n_hidden);
        const Panel panel = panel_of(layer, index - layers_.first_panel(layer));
        wait_for(held_[i], panel);
        write(held_[i], panel, slabs_were_set);
      }
    }
  }

 private:
  struct Panel {
    int index, layer;
    int first_out, first_in, n_outs, n_ins;  // in tiles
  };

  static TDNN_DEVICE int min(int a, int b) { return a < b ? a : b; }

  TDNN_DEVICE Panel panel_of(int layer, int chunk) const {
    const int first_out = layer ? chunk * kHidden : 0, first_in = layer ? 0 : chunk * kHidden;
    return {layers_.first_panel(layer) + chunk,
            layer,
            first_out,
            first_in,
            min(kHidden, layers_.out_tiles(layer) - first_out),
            min(kHidden, layers_.in_tiles(layer) - first_in)};
  }

  static TDNN_DEVICE unsigned patch_number() { return unsigned(arch::sub_group()) % kPatches; }
  // Patches interleave, so that a narrow panel still spreads over many sub-groups. A team's cannot.
  TDNN_DEVICE int out_tile(int i) const { return out_ + i * kOutStride; }
  TDNN_DEVICE int in_tile(int j) const { return in_ + j * kInStep; }

  TDNN_DEVICE bool reaches(const Panel& panel) const {
    return out_ < panel.n_outs && in_ < panel.n_ins;
  }

  TDNN_DEVICE void multiply(Patch& patch, const Panel& panel, Slot<C> deltas,
                            Slot<C> inputs) const {
    if constexpr (C::kTeams) {
      is_narrow(panel) ? multiply_in_team<kNarrow>(patch, panel, deltas, inputs)
                       : multiply_in_team<kIns>(patch, panel, deltas, inputs);
    } else {
      multiply_alone(patch, panel, deltas, inputs);
    }
  }

  // Such a panel leaves the rest of its patch's registers free.
  static TDNN_DEVICE bool is_narrow(const Panel& panel) { return panel.n_ins <= kNarrow; }

  // What a team reads past a panel's edge is never written.
  template <int kAcross>
  TDNN_DEVICE void multiply_in_team(Patch& patch, const Panel& panel, Slot<C> deltas,
                                    Slot<C> inputs) const {
    static_assert(!C::kTeams || kOuts == 1);
    Unit::begin();
    TDNN_UNROLL
    for (int k = 0; k < kSteps / kSplits; k++) {
      const int step = split_ + k * kSplits;
      Unit::template start_outer<16 * kAcross>([&](int j) -> Gradient& { return patch[0][j]; },
                                               deltas.block(out_ - out_ % Unit::kTeam, step),
                                               inputs.block(in_, step),
                                               is_held(panel.index) || k > 0);
    }
    Unit::commit();
  }

  static TDNN_DEVICE void wait_for(Patch& patch, const Panel& panel) {
    if constexpr (C::kTeams) {
      Unit::wait();
      TDNN_UNROLL
      for (int j = 0; j < kIns; j++) {
        if (j < kNarrow || !is_narrow(panel)) Unit::settle(patch[0][j]);
      }
    }
  }

  // Only the patch's corner is tested at run time: a block past the panel's edge may be summed from
  // the panel's last tile again, but is never written.
  TDNN_DEVICE void multiply_alone(Patch& patch, const Panel& panel, Slot<C> deltas,
                                  Slot<C> inputs) const {
    if (!reaches(panel)) return;
    TDNN_UNROLL_BY(kStepUnroll)
    for (int k = 0; k < kSteps / kSplits; k++) {
      const int step = split_ + k * kSplits;
      typename Unit::Inputs right[kIns];
      TDNN_UNROLL
      for (int j = 0; j < kIns; j++) {
        if (j > 0 && j * kInStride >= panel.n_ins) continue;
        right[j] = Unit::load_inputs(inputs.block(min(in_tile(j), panel.n_ins - 1), step));
      }
      TDNN_UNROLL
      for (int i = 0; i < kOuts; i++) {
        if (i > 0 && i * kOutStride >= panel.n_outs) continue;
        const auto left = Unit::load_deltas(deltas.block(min(out_tile(i), panel.n_outs - 1), step));
        TDNN_UNROLL
        for (int j = 0; j < kIns; j++) {
          if (j > 0 && j * kInStride >= panel.n_ins) continue;
          Unit::multiply_outer(patch[i][j], left, right[j]);
        }
      }
    }
  }

  // For a panel whose index is known only at run time, which cannot choose a register.
  TDNN_DEVICE void hold(const Patch& patch, const Panel& panel) {
    TDNN_UNROLL
    for (int i = 0; i < kHeld; i++) {
      Patch sum;
      TDNN_UNROLL
      for (int j = 0; j < kOuts * kIns; j++) sum[j / kIns][j % kIns] = held_[i][j / kIns][j % kIns];
      if (panel.index == kFirstHeld + i) {
        TDNN_UNROLL
        for (int j = 0; j < kOuts * kIns; j++)
          Unit::add(sum[j / kIns][j % kIns], patch[j / kIns][j % kIns]);
      }
      TDNN_UNROLL
      for (int j = 0; j < kOuts * kIns; j++) held_[i][j / kIns][j % kIns] = sum[j / kIns][j % kIns];
    }
  }

  // With a fixed shape, the writes share one branch and one address, so that none waits for a
  // register of the last. With sizes given at run time, that would spill.
  TDNN_DEVICE void write(const Patch& patch, const Panel& panel, bool adds) const {
    const int n_across = layers_.in_tiles(panel.layer), first = layers_.first_block(panel.layer);
    float* const corner = block(first + (panel.first_out + out_) * n_across + panel.first_in + in_);
    const auto write_all = [&](bool adding) TDNN_INLINE {
      TDNN_UNROLL
      for (int i = 0; i < kOuts; i++) {
        TDNN_UNROLL
        for (int j = 0; j < kIns; j++) {
          if (out_tile(i) >= panel.n_outs || in_tile(j) >= panel.n_ins) continue;
          float* const to = C::kIsFixed
                                ? corner + (i * kOutStride * n_across + j * kInStep) * kBlockFloats
                                : block(first + (panel.first_out + out_tile(i)) * n_across +
                                        panel.first_in + in_tile(j));
          Unit::write_gradient(to, patch[i][j], adding);
        }
      }
    };
    if constexpr (C::kIsFixed) {
      adds ? write_all(true) : write_all(false);
    } else {
      write_all(adds);
    }
  }

  TDNN_DEVICE float* block(int index) const { return slab_ + index * kBlockFloats; }

  // A bias is a weight whose input is 1.
  static TDNN_DEVICE auto ones() {
    if constexpr (Slot<C>::kAlternates) {
      return Unit::ones(kBiased == 2);
    } else {
      return Unit::ones();
    }
  }

  TDNN_DEVICE void add_biases(const Panel& panel, Slot<C> deltas) const {
    constexpr int kBiasedSteps = Slot<C>::kAlternates ? kSteps : kSteps * kBiased / C::kTiles;
    TDNN_NO_UNROLL
    for (int out = patch_number(); out < panel.n_outs; out += kPatches) {
      Gradient sums{};
      TDNN_UNROLL_BY(C::kUnroll)
      for (int step = split_; step < kBiasedSteps; step += kSplits) {
        Unit::multiply_outer(sums, Unit::load_deltas(deltas.block(out, step)), ones());
      }
      Unit::write_gradient(
          block(layers_.n_blocks() + panel.layer * kHidden + panel.first_out + out), sums,
          slab_is_set_);
    }
  }

  Held& held_;
  const Layers layers_;
  const int out_, in_, split_;
  float* const slab_;
  bool slab_is_set_;
};

}  // namespace tdnn::kernels::mlp
