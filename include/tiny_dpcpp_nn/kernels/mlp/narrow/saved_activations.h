// What the recomputed forward pass leaves for the way back: each hidden layer's activations and,
// unless they tell it, its derivatives. Activations are kept in local memory if they fit. If not,
// the last layers' may be carried in registers. The rest goes to the stash, a piece of global
// memory that a sub-group reuses for every tile, so that it stays cached.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/slot.h"

namespace tdnn::kernels::mlp {

// Layers count from 1, as the layers that read them do.
template <class C>
class SavedActivations {
  using Tile = typename C::Tile;
  using Unit = typename C::Unit;
  static constexpr int kTileBytes = 32 * Unit::kRows;
  static constexpr int kLayerBytes = C::kHiddenTiles * C::kTiles * kTileBytes;

 public:
  static constexpr bool kKept = C::kTiling.kept;
  static constexpr int kCarried = C::kTiling.carried;
  // The caller's own variable, for the same reason as Patches::Held.
  using Carried = typename C::Hidden[kCarried ? kCarried : 1];

  TDNN_DEVICE SavedActivations(Carried& carried, char* slots, char* stash, int n_hidden,
                               bool has_derivatives)
      : carried_(carried), slots_(slots), n_hidden_(n_hidden), n_kinds_(!kKept + has_derivatives) {
    const Index owner = Index(arch::group()) * C::kSubGroups + arch::sub_group();
    stash_ = stash + owner * (n_hidden * n_kinds_ * kLayerBytes);
  }

  // Where the weight gradients read a layer's activations. Without kKept, all layers take turns in
  // one slot.
  TDNN_DEVICE Slot<C> slot(int layer) const {
    return {slots_ + (kKept ? layer - 1 : 0) * Slot<C>::kBytes};
  }

  TDNN_DEVICE void set_activations(int layer, int m, int tile, const Tile& values) const {
    if constexpr (kKept) {
      slot(layer).store(m, tile, values);
    } else if (is_carried(layer)) {
      carried_[n_hidden_ - layer][tile][m] = values;
    } else {
      Unit::save(at(layer, 0, m, tile), values);
    }
  }
  TDNN_DEVICE Tile activations(int layer, int m, int tile) const {
    if constexpr (kKept) {
      return slot(layer).load(m, tile);
    } else if (is_carried(layer)) {
      return carried_[n_hidden_ - layer][tile][m];
    } else {
      return Unit::restore(at(layer, 0, m, tile));
    }
  }
  TDNN_DEVICE void set_derivatives(int layer, int m, int tile, const Tile& values) const {
    Unit::save(at(layer, !kKept, m, tile), values);
  }
  TDNN_DEVICE Tile derivatives(int layer, int m, int tile) const {
    return Unit::restore(at(layer, !kKept, m, tile));
  }

  TDNN_DEVICE void prefetch(int layer) const {
    TDNN_UNROLL
    for (int first = 0; first < kLayerBytes; first += Unit::kLanes * arch::kLineBytes) {
      arch::prefetch<true>(at(layer, 0, 0, 0) +
                           unsigned(first + arch::lane() * arch::kLineBytes) % kLayerBytes);
    }
  }

 private:
  TDNN_DEVICE bool is_carried(int layer) const { return kCarried && n_hidden_ - layer < kCarried; }

  TDNN_DEVICE char* at(int layer, int kind, int m, int tile) const {
    char* first = stash_ + unsigned((layer - 1) * n_kinds_ + kind) * kLayerBytes;
    return first + (tile * C::kTiles + m) * kTileBytes;
  }

  Carried& carried_;
  char* const slots_;
  const int n_hidden_, n_kinds_;
  char* stash_;
};

}  // namespace tdnn::kernels::mlp
