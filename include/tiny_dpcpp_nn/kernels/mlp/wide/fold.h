// In second order a wide layer has no registers for two tiles. So a sub-group takes half as many
// samples, and folds both into one: the values in its upper rows, and their tangents in the lower.
// The element-wise steps unfold it again, into tiles of which only the upper rows count.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"

namespace tdnn::kernels::mlp {

// It is also the Config of a ChainRule on unfolded tiles. In first order it changes nothing.
template <class C, int kOrder>
struct Fold {
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Column = Sums[kOrder];
  static constexpr int kTiles = kOrder, kValues = C::kValues;
  static constexpr int kSamples = Unit::kRows / kOrder;

  // Of a lane's i-th value.
  static TDNN_DEVICE bool is_tangent(int i) {
    return kOrder == 2 && (Unit::kRuns == 2 ? i >= Unit::kRun : arch::lane() >= kSamples);
  }

  static TDNN_DEVICE void unfold(Column& column, const Sums& folded) {
    column[0] = folded;
    if constexpr (kOrder == 2) {
      TDNN_UNROLL
      for (int i = 0; i < kValues; i++) column[1][i] = in_other_half(folded, i);
    }
  }

  static TDNN_DEVICE Sums fold(const Column& column) {
    Sums folded = column[0];
    if constexpr (kOrder == 2) {
      TDNN_UNROLL
      for (int i = 0; i < kValues; i++) {
        const float tangent = in_other_half(column[1], i);
        if (is_tangent(i)) folded[i] = tangent;
      }
    }
    return folded;
  }

 private:
  static TDNN_DEVICE float in_other_half(const Sums& sums, int i) {
    if constexpr (Unit::kRuns == 2) {
      return sums[i ^ Unit::kRun];
    } else {
      return arch::shuffle_xor(sums[i], kSamples);
    }
  }
};

}  // namespace tdnn::kernels::mlp
