// The compile-time description of a kernel for derivatives, and where its tiles wait between
// layers.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"
#include "tiny_dpcpp_nn/kernels/mlp/derivatives/args.h"

// For a lambda. NVRTC would otherwise unroll its loops before it knows the shape.
#define TDNN_FORCED __attribute__((always_inline))

namespace tdnn::kernels::derivatives {

template <int kUnrollFactor>
struct Plan {
  static constexpr mlp::Tiling kTiling{kParts, kSubGroups};
  static constexpr bool kIsFixed = false;  // nothing that it takes from mlp/ asks
  static constexpr int kUnroll = kUnrollFactor;
};

// To the tiles of mlp/, the parts are a sub-group's tiles of samples, and a panel is the width. The
// network's own width is in the shape.
//
// Products are summed for kBlockTiles tiles of features at once. If kHeldTiles is not 0, that many
// pass between layers in registers, which needs a fixed shape.
template <class Unit, int kBlockTiles, int kHeldTiles, int kGroups, class Resolver>
struct Config : mlp::Config<Unit, 16 * kPanelTiles, Plan<kHeldTiles ? kHeldTiles : 1>, Resolver> {
  static constexpr int kBlock = kBlockTiles, kHeld = kHeldTiles, kMinGroups = kGroups;
};

// All parts of some tiles of features, in memory that only their sub-group uses.
template <class C>
struct StoredTiles {
  typename C::Tile* tiles;  // this lane's first

  static TDNN_DEVICE StoredTiles at(char* memory) {
    return {reinterpret_cast<typename C::Tile*>(memory) + arch::lane()};
  }
  TDNN_DEVICE StoredTiles from(int tile) const { return {tiles + tile * kParts * C::Unit::kLanes}; }
  TDNN_DEVICE typename C::Tile get(int tile, int part) const {
    return from(tile).tiles[part * C::Unit::kLanes];
  }
  TDNN_DEVICE void set(int tile, int part, const typename C::Tile& values) const {
    arch::store(from(tile).tiles + part * C::Unit::kLanes, values);
  }
};

// What a layer reads, and what it writes for the next. They lie in registers or in scratch memory.
template <class C>
class Relay {
 public:
  TDNN_DEVICE Relay(StoredTiles<C> memory, int n_tiles) : memory_(memory), n_tiles_(n_tiles) {}

  TDNN_DEVICE typename C::Tile get(int tile, int part) const {
    if constexpr (C::kHeld)
      return held_read_[tile][part];
    else
      return memory_.get(first_read_ + tile, part);
  }
  TDNN_DEVICE void set(int tile, int part, const typename C::Tile& values) {
    if constexpr (C::kHeld) {
      held_written_[tile][part] = values;
    } else {
      memory_.set(n_tiles_ - first_read_ + tile, part, values);
    }
  }
  // What was written can now be read.
  TDNN_DEVICE void pass() {
    if constexpr (C::kHeld) {
      held_read_ = held_written_;
    } else {
      first_read_ = n_tiles_ - first_read_;
    }
  }

 private:
  const StoredTiles<C> memory_;  // two sets of tiles, which take turns
  const int n_tiles_;
  int first_read_ = 0;
  mlp::Array<typename C::Tiles, C::kHeld ? C::kHeld : 1> held_read_, held_written_;
};

}  // namespace tdnn::kernels::derivatives
