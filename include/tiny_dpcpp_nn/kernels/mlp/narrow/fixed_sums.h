// Sums a panel whose index is a constant, so that a held one is multiplied in place.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/patches.h"

namespace tdnn::kernels::mlp {

template <class C, class P = Patches<C>>
struct FixedSums {
  static TDNN_DEVICE void add(const P& own, typename P::Held& held, const Panel& panel,
                              Slot<C> deltas, Slot<C> inputs, bool adds) {
    if (P::is_held(panel.index)) {
      own.template multiply<C::kUnroll>(held[panel.index - P::kFirstHeld], panel, deltas, inputs);
    } else if (own.reaches(panel)) {
      typename P::Patch patch{};
      own.template multiply<C::kUnroll>(patch, panel, deltas, inputs);
      write(own, patch, panel, adds);
    }
  }

  // The writes share one branch and one address, so that none waits for a register of the last.
  static TDNN_DEVICE void write(const P& own, typename P::Patch& patch, const Panel& panel,
                                bool adds) {
    float* const corner = own.block(panel, 0, 0);
    const int down = P::kOutStride * own.layers.in_tiles(panel.layer);
    const auto write_all = [&](bool adding) TDNN_INLINE {
      TDNN_UNROLL
      for (int k = 0; k < P::kOuts * P::kIns; k++) {
        const int i = k / P::kIns, j = k % P::kIns;
        if (!own.reaches(panel, i, j)) continue;
        C::Unit::write_gradient(corner + (i * down + j * P::kInStep) * kBlockFloats, patch[i][j],
                                adding);
      }
    };
    adds ? write_all(true) : write_all(false);
  }
};

}  // namespace tdnn::kernels::mlp
