// Sums a panel whose index is known only at run time. That cannot choose a register, so the panel
// is multiplied apart, and then added to the held one whose index matches.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/patches.h"

namespace tdnn::kernels::mlp {

template <class C, class P = Patches<C>>
struct DynamicSums {
  static constexpr int kIns = P::kIns, kBlocks = P::kOuts * kIns;

  static TDNN_DEVICE void add(const P& own, typename P::Held& held, const Panel& panel,
                              Slot<C> deltas, Slot<C> inputs, bool adds) {
    if (!own.reaches(panel)) return;
    typename P::Patch patch{};
    own.template multiply<C::kTiling.unrolled_steps>(patch, panel, deltas, inputs);
    if (!P::is_held(panel.index)) return write(own, patch, panel, adds);
    TDNN_UNROLL
    for (int i = 0; i < P::kHeld; i++) {
      TDNN_UNROLL
      for (int k = 0; k < kBlocks; k++) {
        // Each is written back whether or not it changed, or the compiler would index `held`.
        auto sum = held[i][k / kIns][k % kIns];
        if constexpr (P::kHeld > 0) {
          if (panel.index == P::kFirstHeld + i) C::Unit::add(sum, patch[k / kIns][k % kIns]);
        }
        held[i][k / kIns][k % kIns] = sum;
      }
    }
  }

  static TDNN_DEVICE void write(const P& own, typename P::Patch& patch, const Panel& panel,
                                bool adds) {
    TDNN_UNROLL
    for (int k = 0; k < kBlocks; k++) {
      const int i = k / kIns, j = k % kIns;
      if (own.reaches(panel, i, j))
        C::Unit::write_gradient(own.block(panel, i, j), patch[i][j], adds);
    }
  }
};

}  // namespace tdnn::kernels::mlp
