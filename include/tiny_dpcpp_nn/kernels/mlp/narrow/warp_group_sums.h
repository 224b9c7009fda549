// Sums a panel with Hopper's wgmma. A held panel's products finish in the background.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/fixed_sums.h"

namespace tdnn::kernels::mlp {

template <class C, class P = Patches<C>>
struct WarpGroupSums {
  using Unit = typename C::Unit;
  // A panel with no more tiles of inputs than this leaves the rest of its patch's registers free.
  static constexpr int kFewInputs = 2;

  static TDNN_DEVICE void add(const P& own, typename P::Held& held, const Panel& panel,
                              Slot<C> deltas, Slot<C> inputs, bool adds) {
    const auto start_on = [&](typename P::Patch& patch) {
      panel.n_ins <= kFewInputs ? start<kFewInputs>(own, patch, panel, deltas, inputs)
                                : start<P::kIns>(own, patch, panel, deltas, inputs);
    };
    if (P::is_held(panel.index)) return start_on(held[panel.index - P::kFirstHeld]);
    typename P::Patch patch{};
    start_on(patch);
    write(own, patch, panel, adds);
  }

  static TDNN_DEVICE void write(const P& own, typename P::Patch& patch, const Panel& panel,
                                bool adds) {
    Unit::wait();
    TDNN_UNROLL
    for (int j = 0; j < P::kIns; j++) {
      if (j < kFewInputs || panel.n_ins > kFewInputs) Unit::settle(patch[0][j]);
    }
    FixedSums<C>::write(own, patch, panel, adds);
  }

 private:
  // What it reads past the panel's edge is never written.
  template <int kAcross>
  static TDNN_DEVICE void start(const P& own, typename P::Patch& patch, const Panel& panel,
                                Slot<C> deltas, Slot<C> inputs) {
    static_assert(P::kOuts == 1);
    Unit::begin();
    TDNN_UNROLL
    for (int k = 0; k < P::kSteps / P::kSplits; k++) {
      const int step = own.split + k * P::kSplits;
      Unit::template start_outer<16 * kAcross>([&](int j) -> auto& { return patch[0][j]; },
                                               deltas.block(own.out - own.out % Unit::kWarps, step),
                                               inputs.block(own.in, step),
                                               P::is_held(panel.index) || k > 0);
    }
    Unit::commit();
  }
};

}  // namespace tdnn::kernels::mlp
