// A sub-group's samples on their way through the layers: an operand, which it multiplies with
// strips and then replaces with the result.
//
// With a fixed shape, as many tiles of the operand as a hidden layer has are in registers. Any
// other is read from the record for each product, so the width costs no registers.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/tile.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/weight_ring.h"

namespace tdnn::kernels::mlp {

template <class C>
class Operand {
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  static constexpr int kInRegisters = C::kIsFixed ? C::kHiddenTiles : 0;
  static constexpr int kMaxRun = WeightRing<C>::kMaxRun, kTileBytes = 32 * Unit::kRows;
  static_assert(C::kTiles == 1);

 public:
  using StripSums = Sums[kStripTiles];
  using StripTiles = Tile[kStripTiles];
  // The caller's own variable, for the same reason as Patches::Held.
  using Registers = Array<Tile, kInRegisters ? kInRegisters : 1>;

  TDNN_DEVICE Operand(Registers& registers, const StripLayout& layout, const char* strips,
                      char* local)
      : registers_(registers),
        layers_(layout.layers),
        biases_(reinterpret_cast<const float*>(strips + layout.first_bias_byte())),
        ring_(strips, layout, local) {}

  // Begins a set of rows, with the index-th of the records.
  TDNN_DEVICE void start(char* records, Index index, const RecordLayout& layout) {
    record_ = records + index * layout.n_tiles() * kTileBytes;
    ring_.start();
  }
  TDNN_DEVICE void finish() const { ring_.finish(); }

  TDNN_DEVICE void save(int place, const Tile& tile) const {
    Unit::save(record_ + Index(place) * kTileBytes, tile);
  }
  TDNN_DEVICE Tile restore(int place) const {
    return Unit::restore(record_ + Index(place) * kTileBytes);
  }

  // make(first, tiles) gives the new operand a strip's worth at a time, and may multiply the old
  // one. It belongs at `place` in the record, where it is sure to be only if `is_recorded`.
  template <class Make>
  TDNN_DEVICE void replace(int n_tiles, int place, bool is_recorded, Make make) {
    Registers made;
    if constexpr (C::kIsFixed) made = registers_;
    const auto add_strip = [&](int first, bool is_in_registers) TDNN_INLINE {
      StripTiles tiles;
      make(first, tiles);
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) {
        if (first + i >= n_tiles) continue;
        if (is_in_registers) made[first + i] = tiles[i];
        if (is_recorded || !is_in_registers) save(place + first + i, tiles[i]);
      }
    };
    TDNN_UNROLL
    for (int first = 0; first < kInRegisters; first += kStripTiles) {
      if (first < n_tiles) add_strip(first, true);
    }
    TDNN_UNROLL_BY(C::kUnroll)
    for (int first = kInRegisters; first < n_tiles; first += kStripTiles) add_strip(first, false);
    if constexpr (C::kIsFixed) registers_ = made;
    n_tiles_ = n_tiles;
    place_ = place;
  }

  // The operand times the next strips. If `is_one_tile`, only the first of the sums is wanted.
  TDNN_DEVICE void multiply(StripSums& sums, bool is_one_tile = false) {
    // Also for a warp group, which overwrites them: ptxas may drop products into sums that were
    // never set.
    TDNN_UNROLL
    for (int i = 0; i < kStripTiles; i++) sums[i] = {};
    TDNN_UNROLL
    for (int first = 0; first < kInRegisters; first += kMaxRun) {
      const int count = min(min(n_tiles_, kInRegisters) - first, kMaxRun);
      if (count > 0) add_run(sums, registers_.values + first, count, first > 0, is_one_tile);
    }
    add_recorded(sums, place_ + kInRegisters, n_tiles_ - kInRegisters);
  }

  // Adds tiles of the record times the next strips.
  TDNN_DEVICE void add_recorded(StripSums& sums, int place, int n_tiles) {
    constexpr int kRun = C::kIsFixed ? kStripTiles : kMaxRun;
    TDNN_NO_UNROLL
    for (int first = 0; first < n_tiles; first += kRun) {
      const int count = min(n_tiles - first, kRun);
      if constexpr (C::kIsFixed) {
        StripTiles tiles;
        TDNN_UNROLL
        for (int i = 0; i < kRun; i++) tiles[i] = restore(place + first + min(i, count - 1));
        add_run<kRun>(sums, tiles, count, true);
      } else {
        Tile next = restore(place + first);  // each is on its way while the last is multiplied
        ring_.advance(count);
        ring_.refill();
        TDNN_NO_UNROLL
        for (int i = 0; i < count; i++) {
          const Tile tile = next;
          if (i + 1 < count) next = restore(place + first + i + 1);
          add_strip(sums, tile, i);
        }
      }
    }
  }

  // The tiles of a layer's result from `first` on, before the activation. Values for which
  // is_biased(i) is false get no bias.
  template <class IsBiased>
  TDNN_DEVICE void apply(StripSums& sums, int layer, int first, IsBiased is_biased,
                         bool is_one_tile = false) {
    multiply(sums, is_one_tile);
    if (layers_.is_skip(layer)) add_recorded(sums, 0, layers_.in_tiles(0));
    if (!layers_.bias) return;
    const float* biases = biases_ + 16 * (layer * layers_.hidden_tiles + first) + Unit::column();
    TDNN_UNROLL
    for (int tile = 0; tile < kStripTiles; tile++) {
      const auto run = *reinterpret_cast<const Vec<float, Unit::kRun>*>(biases + 16 * tile);
      TDNN_UNROLL
      for (int i = 0; i < C::kValues; i++) {
        if (is_biased(i)) sums[tile][i] += run[i % Unit::kRun];
      }
    }
  }

 private:
  static TDNN_DEVICE int min(int a, int b) { return a < b ? a : b; }

  // Without `adds`, a warp group overwrites the sums.
  template <int kMost = kMaxRun>
  TDNN_DEVICE void add_run(StripSums& sums, const Tile* tiles, int count, bool adds,
                           bool is_one_tile = false) {
    ring_.advance(count);
    if constexpr (C::kWarpGroups) {
      Unit::begin();
      TDNN_UNROLL
      for (int i = 0; i < kMost; i++) {
        if (i >= count) continue;
        const auto at = [&](int tile) -> Sums& { return sums[tile]; };
        if (is_one_tile) {
          Unit::template start_row<16, false>(at, tiles[i], ring_.block(i, 0), adds || i > 0);
        } else {
          Unit::template start_row<16 * kStripTiles, false>(at, tiles[i], ring_.block(i, 0),
                                                            adds || i > 0);
        }
      }
      Unit::commit();
      ring_.refill();
      Unit::wait();
      TDNN_UNROLL
      for (int i = 0; i < kStripTiles; i++) Unit::settle(sums[i]);
    } else {
      ring_.refill();
      TDNN_UNROLL
      for (int i = 0; i < kMost; i++) {
        if (i < count) add_strip(sums, tiles[i], i);
      }
    }
  }

  TDNN_DEVICE void add_strip(StripSums& sums, const Tile& tile, int strip) const {
    TDNN_UNROLL
    for (int i = 0; i < kStripTiles; i++) {
      Unit::multiply(sums[i], tile, Unit::template load_weights<true>(ring_.block(strip, i)));
    }
  }

  Registers& registers_;
  const Layers layers_;
  const float* const biases_;
  WeightRing<C> ring_;
  char* record_ = nullptr;
  int n_tiles_ = 0, place_ = 0;  // of the operand
};

}  // namespace tdnn::kernels::mlp
