// A work-group's samples in local memory, where any sub-group can read them transposed.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"

namespace tdnn::kernels::mlp {

// Some tiles of features, for all of a work-group's samples. A step is 16 of those samples.
template <class C>
struct Slot {
  using Unit = typename C::Unit;
  static constexpr int kParts = 16 / Unit::kRows;
  // A sub-group's two tiles of 8 samples on XMX alternate in one step, which it writes whole.
  static constexpr bool kAlternates = kParts == 2 && C::kTiles == 2 && !Unit::kIsPlain;
  static constexpr int kSteps = C::kTiles * C::kSubGroups / kParts;
  static constexpr int kBytes = C::kHiddenTiles * kSteps * kBlockBytes;  // at the full width

  char* data;
  int n_tiles = C::kHiddenTiles;

  TDNN_DEVICE Block block(int tile, int step) const {
    return Block::at<Unit::template Packing<true>::kStep>(data, n_tiles, step, tile);
  }
  TDNN_DEVICE Slot from(int tile, int step = 0) const {
    char* first = block(tile, step).data;
    if constexpr (Unit::kLanes < 32 && !Unit::kIsPlain && C::kHiddenTiles <= 4)
      first = Unit::late_address(first);
    return {first, n_tiles};
  }

  // Otherwise the sub-groups' m-th tiles come before any of their (m + 1)-th.
  TDNN_DEVICE void store(int m, int tile, const typename C::Tile& values) const {
    static_assert(!kAlternates);
    const unsigned position = m * C::kSubGroups + arch::sub_group();
    Unit::store_local(block(tile, position / kParts), position % kParts, values);
  }
  TDNN_DEVICE void store(int tile, const typename C::Tiles& values) const {
    if constexpr (kAlternates) {
      Unit::store_local(block(tile, arch::sub_group()), values[0], values[1]);
    } else {
      TDNN_UNROLL
      for (int m = 0; m < C::kTiles; m++) store(m, tile, values[m]);
    }
  }
  TDNN_DEVICE void store(const typename C::Hidden& values) const {
    TDNN_UNROLL
    for (int t = 0; t < C::kHiddenTiles; t++) store(t, values[t]);
  }
  TDNN_DEVICE typename C::Tile load(int m, int tile) const {
    return Unit::load_local(block(tile, m * C::kSubGroups + arch::sub_group()));
  }
};

}  // namespace tdnn::kernels::mlp
