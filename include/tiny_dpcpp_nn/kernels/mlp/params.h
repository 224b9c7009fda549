// Maps the kernels' padded blocks to the flat parameters, and packs the parameters into blocks.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/matrix.h"
#include "tiny_dpcpp_nn/kernels/arch/vectors.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

// One row of one block, or one bias.
struct Place {
  int layer;
  int row, column;  // in the layer's grid
  int first;        // the index of (row, column) among the weights, or among the biases
  int n_stored;     // how many parameters the row has from there on; 0 or less in padding
  bool is_used;     // false for the padded outputs, which are stored but reach nothing
};

// `row` and `column` count in the layer's padded grid.
TDNN_DEVICE Place place_of(const Layers& layers, int layer, int row, int column) {
  const LayerTable stored = layers.stored();
  const int n_columns = stored.columns(layer), padded_width = 16 * layers.hidden_tiles;
  int at = column, end = n_columns;  // in the stored matrix
  if (layers.is_skip(layer)) {
    if (column < padded_width) end = layers.width;
    if (column >= padded_width) at -= padded_width - layers.width;
  }
  return {layer,
          row,
          column,
          int(stored.first_weight(layer)) + row * n_columns + at,
          layer <= stored.n_hidden && row < stored.rows(layer) ? end - at : 0,
          row < stored.used_rows(layer)};
}

TDNN_DEVICE Place weight_place(const Layers& layers, unsigned block, int row, int column) {
  const unsigned tiles = layers.hidden_tiles, inputs = layers.in_tiles(0);
  int layer = 0;
  unsigned out = block / inputs, in = block % inputs;
  if (layers.skips) {
    while (layer < layers.n_hidden && int(block) >= layers.first_block(layer + 1)) layer++;
    out = (block - layers.first_block(layer)) / layers.in_tiles(layer);
    in = (block - layers.first_block(layer)) % layers.in_tiles(layer);
  } else if (block >= inputs * tiles) {
    const unsigned rest = block - inputs * tiles;
    const int full = 1 + rest / (tiles * tiles);
    layer = full < layers.n_hidden ? full : layers.n_hidden;
    out = rest / tiles - (layer - 1) * tiles;
    in = rest % tiles;
  }
  return place_of(layers, layer, 16 * out + row, 16 * in + column);
}

TDNN_DEVICE Place bias_place(const Layers& layers, int index) {
  const int padded_width = 16 * layers.hidden_tiles;
  const int full = index / padded_width;
  const int layer = full < layers.n_hidden ? full : layers.n_hidden;
  const int row = index - layer * padded_width;
  const LayerTable stored = layers.stored();
  return {layer,
          row,
          0,
          layer * layers.width + row,
          layer <= stored.n_hidden && row < stored.rows(layer),
          row < stored.used_rows(layer)};
}

// Which of the network's two ends are kPaired.
struct Pairing {
  bool inputs = false, outputs = false;

  // Where to read what belongs at `place`. `row_size` is 1 for a bias.
  TDNN_DEVICE Place source(const Layers& layers, Place place, int row_size) const {
    const int row =
        outputs && place.layer == layers.n_hidden ? paired_column(place.row) : place.row;
    const int column = inputs && place.layer == 0 ? paired_column(place.column) : place.column;
    place.first += (row - place.row) * row_size + column - place.column;
    place.row = row;
    return place;
  }
};

TDNN_DEVICE float read_weight(const Layers& layers, const float* params, const Place& place,
                              int i) {
  const float padding = layers.single && place.layer == 1 && place.row == place.column + i;
  return place.is_used && i < place.n_stored ? params[place.first + i] : padding;
}

TDNN_DEVICE float read_bias(const float* params, const Place& place) {
  return place.is_used && place.n_stored ? params[place.first] : 0;
}

template <class Packing>
TDNN_DEVICE Block weight_block(const Layers& layers, const char* packed, int layer, int out,
                               int in) {
  // The first layer is used column by column.
  if (Packing::kLoadsRuns && layer == 0)
    return Block::at<Packing::kStep>(packed, layers.hidden_tiles, in, out);
  return Block::at<Packing::kStep>(packed + layers.first_block(layer) * kBlockBytes,
                                   layers.in_tiles(layer), out, in);
}

// Of the transposed matrices, which follow the others and the biases.
template <class Packing>
TDNN_DEVICE Block transposed_block(const Layers& layers, const char* packed, int layer, int out,
                                   int in) {
  const int offset = layers.packed_bytes() + layers.first_block(layer) * kBlockBytes;
  if (Packing::kLoadsRuns && layer == layers.n_hidden)  // as the first is on the way forward
    return Block::at<Packing::kStep>(packed + offset, layers.hidden_tiles, out, in);
  return Block::at<Packing::kStep>(packed + offset, layers.out_tiles(layer), in, out);
}

// Stores the weights [row][2 * pair] and [row][2 * pair + 1] of the block that has `place`.
template <class Packing>
TDNN_DEVICE void store_pair(const Layers& layers, char* packed, const Place& place, int row,
                            int pair, unsigned bits) {
  const Block block = weight_block<Packing>(layers, packed, place.layer, unsigned(place.row) / 16,
                                            unsigned(place.column) / 16);
  *reinterpret_cast<unsigned*>(block.data + Packing::offset(block, row, pair)) = bits;
}

template <class Format, class Packing, int kUnroll, bool kIsAligned>
TDNN_DEVICE void pack_weights(const Layers& layers, const float* params, char* packed, int thread,
                              int n_threads, Pairing pairing) {
  const int n_runs = layers.n_blocks() * 64;
  for (int start = 0; start < n_runs; start += kUnroll * n_threads) {
    const int first = start + thread;
    Vec<float, 4> runs[kUnroll];  // all the loads are in flight before the first store
    TDNN_UNROLL
    for (int j = 0; j < kUnroll; j++) {
      if (start + j * n_threads >= n_runs) break;
      const unsigned run = first + j * n_threads < n_runs ? first + j * n_threads : n_runs - 1;
      const Place place = pairing.source(
          layers, weight_place(layers, run / 64, run / 4 % 16, run % 4 * 4), layers.width);
      if constexpr (kIsAligned) {
        runs[j] = {};
        if (place.is_used && place.n_stored > 0)
          runs[j] = arch::load_vector<4>(params + place.first);
      } else {
        TDNN_UNROLL
        for (int i = 0; i < 4; i++) runs[j][i] = read_weight(layers, params, place, i);
      }
    }
    TDNN_UNROLL
    for (int j = 0; j < kUnroll; j++) {
      const unsigned run = first + j * n_threads;
      if (start + j * n_threads >= n_runs || run >= unsigned(n_runs)) break;
      const Place place = weight_place(layers, run / 64, 0, 0);
      TDNN_UNROLL
      for (int i = 0; i < 2; i++) {
        store_pair<Packing>(layers, packed, place, run / 4 % 16, run % 4 * 2 + i,
                            arch::pack(Format{}, runs[j][2 * i], runs[j][2 * i + 1]));
      }
    }
  }
}

// Writes Layers::packed_bytes(). The caller is one of n_threads that share the work.
template <class Format, class Packing, int kUnroll>
TDNN_DEVICE void pack_params(const Layers& layers, Parameters<const float> params, char* packed,
                             int thread, int n_threads, Pairing pairing = {}) {
  const bool has_whole_runs = layers.width % 4 == 0 && !layers.single;
  if (kUnroll > 1 && has_whole_runs &&
      reinterpret_cast<unsigned long long>(params.weights) % 16 == 0) {
    pack_weights<Format, Packing, kUnroll, true>(layers, params.weights, packed, thread, n_threads,
                                                 pairing);
  } else {
    pack_weights<Format, Packing, 1, false>(layers, params.weights, packed, thread, n_threads,
                                            pairing);
  }
  float* biases = reinterpret_cast<float*>(packed + layers.n_blocks() * kBlockBytes);
  for (int i = thread; i < 16 * layers.n_bias_tiles(); i += n_threads) {
    biases[i] = read_bias(params.biases, pairing.source(layers, bias_place(layers, i), 1));
  }
}

// Writes the transposed blocks, after those of pack_params().
template <class Format, class Packing>
TDNN_DEVICE void pack_transposed(const Layers& layers, const float* weights, char* packed,
                                 int thread, int n_threads) {
  for (int word = thread; word < layers.n_blocks() * 128; word += n_threads) {
    const int block = word / 128, pair = word / 16 % 8, column = word % 16;
    const auto read = [&](int row) TDNN_INLINE {
      return read_weight(layers, weights, weight_place(layers, block, row, column), 0);
    };
    const Place place = weight_place(layers, block, 0, 0);
    const Block to =
        transposed_block<Packing>(layers, packed, place.layer, place.row / 16, place.column / 16);
    *reinterpret_cast<unsigned*>(to.data + Packing::offset(to, column, pair)) =
        arch::pack(Format{}, read(2 * pair), read(2 * pair + 1));
  }
}

// Packs into global memory, for the kernels that stream their weights.
template <class Unit>
struct Pack {
  using Args = PackArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char*) {
    using Format = typename Unit::Format;
    // Warp groups copy whole layers to local memory.
    using Packing = typename Unit::template Packing<(Unit::kWarps > 1)>;
    const Layers& layers = args.layers;
    const int thread = arch::group() * kThreads + arch::thread();
    const int n_threads = arch::n_groups() * kThreads;
    pack_params<Format, Packing, 1>(layers, args.params, args.packed, thread, n_threads);
    if (args.with_transposed)
      pack_transposed<Format, Packing>(layers, args.params.weights, args.packed, thread, n_threads);
  }
};

}  // namespace tdnn::kernels::mlp
