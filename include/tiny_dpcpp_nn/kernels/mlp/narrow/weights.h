// A network's packed weights, and the products of a sub-group's samples with them.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"
#include "tiny_dpcpp_nn/kernels/mlp/params.h"

namespace tdnn::kernels::mlp {

// The first kBiased of a sub-group's tiles get the biases. The others hold tangents.
template <class C, int kBiased = C::kTiles, bool kGoesBack = false>
class Weights {
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Column = typename C::Column;
  using Tiles = typename C::Tiles;
  using Hidden = typename C::Hidden;
  using HiddenSums = typename C::HiddenSums;
  using Packing = typename Unit::template Packing<C::kResident || C::kWarpGroups>;
  static constexpr int kTiles = C::kTiles, kHidden = C::kHiddenTiles;
  // Only tensor cores transpose a block as they load it, and only from local memory.
  static constexpr bool kHasTransposed = kGoesBack && !(C::kResident && Unit::kLanes == 32);

 public:
  static TDNN_DEVICE int local_bytes(const Layers& layers) {
    return C::kResident ? layers.packed_bytes() + kHasTransposed * layers.n_blocks() * kBlockBytes
                        : 0;
  }

  // The whole work-group must call this.
  TDNN_DEVICE Weights(const Layers& layers, const Pass& pass, char* local, Pairing pairing = {})
      : layers_(layers), packed_(C::kResident ? local : pass.packed), with_biases_(packed_) {
    if constexpr (C::kResident) {
      pack_params<typename C::Format, Packing, (C::kUnroll + 1) / 2>(
          layers, pass.params, local, arch::thread(), C::kThreads, pairing);
      if constexpr (kHasTransposed) {
        pack_transposed<typename C::Format, Packing>(layers, pass.params.weights, local,
                                                     arch::thread(), C::kThreads);
      }
      if constexpr (C::kWarpGroups) Unit::publish();
      arch::sync_group();
    }
  }

  // Weights that are packed already, with their blocks in one copy and their biases in another.
  TDNN_DEVICE Weights(const Layers& layers, const char* with_blocks, const char* with_biases)
      : layers_(layers), packed_(with_blocks), with_biases_(with_biases) {}

  // The work-group fetches the first panel of a layer's streamed weights into its core's cache.
  TDNN_DEVICE void prefetch(int layer, bool is_transposed) const {
    constexpr int kBytes = kHidden * kHidden * kBlockBytes, kStep = C::kThreads * arch::kLineBytes;
    const int grid =
        layers_.first_block(layer) * kBlockBytes + is_transposed * layers_.packed_bytes();
    TDNN_UNROLL
    for (int first = 0; first < kBytes; first += kStep) {
      const unsigned own = unsigned(first + arch::thread() * arch::kLineBytes) % kBytes;
      arch::prefetch<true>(packed_ + (grid + own));
    }
  }

  // Each product hands its result to use(tile, column), one tile of features at a time, so that few
  // float32 sums are alive at once. input(m, tile) gives a tile of the sub-group's m-th samples.
  // If it `peels` the first tile off its loop, the sums need no zeroing.
  template <class Input, class Use>
  TDNN_DEVICE void first_layer(Input input, Use use, bool peels = false) const {
    HiddenSums sums;
    start(sums, 0, 0);
    const int n_tiles = layers_.in_tiles(0);
    const auto add_tile = [&](int in) TDNN_INLINE {
      Tiles x;
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) x[m] = input(m, in);
      add_row<false>(sums, x, 0, 0, in, in > 0 || layers_.bias, true);
      if (n_tiles > kHidden && in % kHidden == kHidden - 1) finish(sums);
    };
    if (peels) add_tile(0);
    TDNN_UNROLL_BY(C::kUnroll)
    for (int in = peels; in < n_tiles; in++) add_tile(in);
    hand_over(sums, 0, use);
  }

  // The tiles from `first` on, as many as a hidden layer has, of a layer after the first. `a` is a
  // copy, so `use` may overwrite the original.
  template <class Use>
  TDNN_DEVICE void later_layer(int layer, int first, const Hidden a, Use use) const {
    if constexpr (C::kWarpGroups) {
      HiddenSums sums;
      start(sums, layer, first);
      TDNN_UNROLL
      for (int in = 0; in < kHidden; in++) {
        add_row<false>(sums, a[in], layer, first, in, in > 0 || layers_.bias, in == 0);
      }
      hand_over(sums, first, use);
    } else {
      const char* const grid = grid_of(layer);
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) {
        Column sums;
        later_tile(sums, grid, layer, first + out, a);
        use(first + out, sums);
      }
    }
  }

  // As later_layer(), for streamed weights, which the whole work-group first copies to `page` in
  // local memory. Its sub-groups would otherwise drift apart, and each fetch them from the cache.
  template <class Use>
  TDNN_DEVICE void paged_layer(int layer, char* page, const Hidden a, Use use) const {
    using Run = Vec<unsigned, 4>;
    constexpr int kRuns = kHidden * kHidden * kBlockBytes / sizeof(Run);
    constexpr int kEach = (kRuns + C::kThreads - 1) / C::kThreads;
    const Run* source =
        reinterpret_cast<const Run*>(weight_block<Packing>(layers_, packed_, layer, 0, 0).data);
    const auto index = [](int i) { return unsigned(i * C::kThreads + arch::thread()); };
    Run runs[kEach];
    TDNN_UNROLL
    for (int i = 0; i < kEach; i++) runs[i] = source[index(i) % kRuns];
    arch::sync_group();
    TDNN_UNROLL
    for (int i = 0; i < kEach; i++) {
      if (kRuns % C::kThreads == 0 || index(i) < kRuns) {
        arch::store(reinterpret_cast<Run*>(page) + index(i), runs[i]);
      }
    }
    arch::sync_group();

    TDNN_UNROLL
    for (int out = 0; out < kHidden; out++) {
      Column sums;
      start(sums, layer, out);
      TDNN_UNROLL
      for (int in = 0; in < kHidden; in++) {
        add(sums, a[in], Unit::load_copied(Block::at<Packing::kStep>(page, kHidden, out, in)));
      }
      use(out, sums);
    }
  }

  // One tile of the result of a layer after the first.
  TDNN_DEVICE void later_tile(Column& sums, int layer, int out, const Hidden& a) const {
    later_tile(sums, grid_of(layer), layer, out, a);
  }

  // The same for the last layer, while no other product is under way.
  TDNN_DEVICE void output_tile(Column& sums, int out, const Hidden& a) const {
    if constexpr (C::kWarpGroups) {
      start(sums, layers_.n_hidden, out);
      tile_by_warp_group<false>(sums, layers_.n_hidden, out, a);
    } else {
      later_tile(sums, layers_.n_hidden, out, a);
    }
  }

  // As later_tile(), in few registers: input(m, tile) is called for one tile at a time.
  template <class Input>
  TDNN_DEVICE void streamed_tile(Column& sums, int layer, int out, Input input) const {
    start(sums, layer, out);
    TDNN_NO_UNROLL
    for (int in = 0; in < kHidden; in++) {
      Tiles a;
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) a[m] = input(m, in);
      add(sums, a, load<false>(layer, out, in));
    }
  }

  // Adds one tile of a later layer's deltas, times its weights, to the gradient of its input from
  // the tile `in` on. Call finish() before reading that.
  template <int kCount>
  TDNN_DEVICE void add_transposed(Column (&sums)[kCount], int layer, int out, int in,
                                  const Tiles& deltas) const {
    add_row<true>(sums, deltas, layer, out, in, true, true);
  }

  template <int kCount>
  static TDNN_DEVICE void finish(Column (&sums)[kCount]) {
    if constexpr (C::kWarpGroups) {
      Unit::commit();
      Unit::wait();
      settle(sums);
    }
  }

  // The gradient of a hidden layer's input.
  template <class Use>
  TDNN_DEVICE void transposed_layer(int layer, const Hidden deltas, Use use) const {
    if constexpr (C::kWarpGroups) {
      HiddenSums sums;
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) {
        add_row<true>(sums, deltas[out], layer, out, 0, out > 0, out == 0);
      }
      hand_over(sums, 0, use);
    } else {
      const char* const grid = transposed_grid_of(layer);
      TDNN_UNROLL
      for (int in = 0; in < kHidden; in++) {
        Column sums{};
        if constexpr (kHasTransposed) {
          add_across(sums, deltas, grid, in);
        } else {
          add_transposed_tile(sums, layer, in, deltas);
        }
        use(in, sums);
      }
    }
  }

  // Adds one tile of the gradient of the input of a layer before the last.
  TDNN_DEVICE void add_transposed_tile(Column& sums, int layer, int in,
                                       const Hidden& deltas) const {
    if constexpr (kHasTransposed) {
      add_across(sums, deltas, transposed_grid_of(layer), in);
    } else if constexpr (C::kWarpGroups && kHidden == 4) {  // a wider layer gains nothing
      tile_by_warp_group<true>(sums, layer, in, deltas);
    } else {
      TDNN_UNROLL
      for (int out = 0; out < kHidden; out++) add(sums, deltas[out], load<true>(layer, out, in));
    }
  }

 private:
  TDNN_DEVICE const char* grid_of(int layer) const {
    return packed_ + late_offset<C>(layers_.first_block(layer) * kBlockBytes);
  }
  TDNN_DEVICE const char* transposed_grid_of(int layer) const {
    return packed_ +
           late_offset<C>(layers_.packed_bytes() + layers_.first_block(layer) * kBlockBytes);
  }

  // One tile of a product, whose sums start as 0 or as the biases.
  template <bool kTransposed>
  TDNN_DEVICE void tile_by_warp_group(Column& sums, int layer, int tile, const Hidden& a) const {
    Column one[1];
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) one[0][m] = sums[m];
    TDNN_UNROLL
    for (int i = 0; i < kHidden; i++) {
      add_row<kTransposed>(one, a[i], layer, kTransposed ? i : tile, kTransposed ? tile : i,
                           i > 0 || (!kTransposed && layers_.bias), i == 0);
    }
    finish(one);
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) sums[m] = one[0][m];
  }

  // Adds the products with one row of blocks.
  TDNN_DEVICE void add_across(Column& sums, const Hidden& tiles, const char* grid, int row) const {
    for_each_block<kHidden>(grid, row * kHidden, [&](int i, const auto& block) TDNN_INLINE {
      add(sums, tiles[i], block);
    });
  }

  // Calls use(i, weights) for the grid's blocks from `first` on, which lie in one row.
  template <int kCount, class Use>
  TDNN_DEVICE void for_each_block(const char* grid, int first, Use use) const {
    if constexpr (Packing::kLoadsRuns) {
      if constexpr (kCount > 4) {  // the biases leave no registers for four blocks
        if (layers_.bias) return for_each_run<kCount, 2>(grid, first, use);
      }
      for_each_run<kCount, (kCount < 4 ? kCount : 4)>(grid, first, use);
    } else {
      TDNN_UNROLL
      for (int i = 0; i < kCount; i++)
        use(i, fetch(Block::at<Packing::kStep>(grid + first * kBlockBytes, kHidden, 0, i)));
    }
  }

  // The same, loading kRun blocks at once.
  template <int kCount, int kRun, class Use>
  static TDNN_DEVICE void for_each_run(const char* grid, int first, Use use) {
    TDNN_UNROLL
    for (int start = 0; start < kCount; start += kRun) {
      typename Unit::Weights blocks[kRun];
      Unit::load_blocks(blocks, grid, first + start);
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++) use(start + i, blocks[i]);
    }
  }

  TDNN_DEVICE void later_tile(Column& sums, const char* grid, int layer, int out,
                              const Hidden& a) const {
    start(sums, layer, out);
    add_across(sums, a, grid, out);
  }

  // Multiplies `tiles` with the blocks from (out, in) down or, if transposed, across. `adds` is
  // false where the sums would be 0, and `is_fresh` where no earlier call follows the operands'
  // writing.
  template <bool kTransposed, int kCount>
  TDNN_DEVICE void add_row(Column (&sums)[kCount], const Tiles& tiles, int layer, int out, int in,
                           bool adds, bool is_fresh) const {
    if constexpr (C::kWarpGroups) {
      if (is_fresh) Unit::begin();
      TDNN_UNROLL
      for (int m = 0; m < kTiles; m++) {
        Unit::template start_row<16 * kCount, kTransposed>(
            [&](int i) -> Sums& { return sums[i][m]; }, tiles[m],
            weight_block<Packing>(layers_, packed_, layer, out, in), adds);
      }
    } else if constexpr (Packing::kLoadsRuns) {
      for_each_block<kCount>(kTransposed ? transposed_grid_of(layer) : packed_,
                             kTransposed ? out * kHidden + in : in * kHidden,
                             [&](int i, const auto& block)
                                 TDNN_INLINE { add(sums[i], tiles, block); });
    } else {
      TDNN_UNROLL
      for (int i = 0; i < kCount; i++) {
        add(sums[i], tiles,
            load<kTransposed>(layer, kTransposed ? out : out + i, kTransposed ? in + i : in));
      }
    }
  }

  template <class Use>
  static TDNN_DEVICE void hand_over(HiddenSums& sums, int first, Use use) {
    finish(sums);
    TDNN_UNROLL
    for (int t = 0; t < kHidden; t++) use(first + t, sums[t]);
  }

  template <int kCount>
  static TDNN_DEVICE void settle(Column (&sums)[kCount]) {
    TDNN_UNROLL
    for (int i = 0; i < kCount * kTiles; i++) Unit::settle(sums[i / kTiles][i % kTiles]);
  }

  template <class Loaded>
  static TDNN_DEVICE void add(Column& sums, const Tiles& tiles, const Loaded& weights) {
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) Unit::multiply(sums[m], tiles[m], weights);
  }

  TDNN_DEVICE auto fetch(Block block) const {
    if constexpr (!C::kResident && Unit::kLanes == 8 && !Unit::kIsPlain) {
      return Unit::load_near(packed_, unsigned(block.data - packed_));
    } else {
      return Unit::template load_weights<C::kResident>(block);
    }
  }

  template <bool kTransposed>
  TDNN_DEVICE auto load(int layer, int out, int in) const {
    const Block block = weight_block<Packing>(layers_, packed_, layer, out, in);
    if constexpr (kTransposed && kHasTransposed) {
      return fetch(transposed_block<Packing>(layers_, packed_, layer, out, in));
    } else if constexpr (kTransposed) {
      return Unit::load_transposed(block);
    } else {
      return fetch(block);
    }
  }

  TDNN_DEVICE void start(HiddenSums& sums, int layer, int first) const {
    if (C::kWarpGroups && !layers_.bias) return;  // the first product overwrites them
    TDNN_UNROLL
    for (int t = 0; t < kHidden; t++) start(sums[t], layer, first + t);
  }

  TDNN_DEVICE void start(Column& column, int layer, int out) const {
    Sums sums{};
    if (layers_.bias) {
      const char* const biases =
          with_biases_ + late_offset<C>(layers_.n_blocks() * kBlockBytes + layer * kHidden * 64);
      const auto run =
          *reinterpret_cast<const Vec<float, Unit::kRun>*>(biases + out * 64 + 4 * Unit::column());
      TDNN_UNROLL
      for (int i = 0; i < C::kValues; i++) sums[i] = run[i % Unit::kRun];
    }
    TDNN_UNROLL
    for (int m = 0; m < kTiles; m++) column[m] = m < kBiased ? sums : Sums{};
  }

  const Layers layers_;
  const char* const packed_;
  const char* const with_biases_;
};

}  // namespace tdnn::kernels::mlp
