// The arguments of the network kernels, and the layout of their buffers. The host includes this
// too.
#pragma once

#include "tiny_dpcpp_nn/layer_table.h"

namespace tdnn::kernels::mlp {

constexpr int kBlockBytes = 16 * 16 * 2;  // of 16-bit weights or activations
constexpr int kBlockFloats = 16 * 16;
constexpr int kMaxima = 256;        // partial maxima of one matrix, at most
constexpr int kScaledMatrices = 3;  // dy, v and dy_first_order

// The bits that say how a matrix is accessed. 0 means that it is absent.
constexpr int kPresent = 1, kFloat32 = 2;
constexpr int kVectors = 4;     // its rows are aligned for vector accesses
constexpr int kWholeTiles = 8;  // and also have a multiple of 16 columns
// Forward on tensor cores only: a lane takes its runs of two tiles from 16 adjacent bytes, which
// halves the requests to memory. The weights are permuted to match.
constexpr int kPaired = 16;
// For y and dx on tensor cores: the rows are not aligned, but follow one another with no gap from
// an aligned address. A sub-group collects its rows in local memory, and writes them as one piece.
constexpr int kCollected = 32;
// On tensor cores: the rows are whole, aligned pairs of elements.
constexpr int kEven = 64;
// For a gradient that passes between two segments of a network, and keeps its scale in between.
constexpr int kScaled = 128;
// For such a dx, whose x is a layer of ReLUs: it is 0 where they are, which spares the segment
// before computing them again.
constexpr int kMasked = 256;

// A shape gives an activation as a code: the Activation in these bits, and in the others the
// leading bits of its float32 factor, if it has one.
constexpr int kActivationBits = 15;

TDNN_ANYWHERE int tiles_of(int n) { return (n + 15) / 16; }

// The local memory for one tile of 16 rows.
TDNN_ANYWHERE int collected_bytes(int access, int n_columns) {
  return access & kCollected ? 16 * n_columns * (access & kFloat32 ? 4 : 2) : 0;
}

// The column of a kPaired matrix that holds a feature.
TDNN_ANYWHERE int paired_column(int feature) {
  return (feature & ~28) | (feature & 12) << 1 | (feature & 16) >> 2;
}

// A LayerTable with at least one hidden layer, as the kernels pad it. Each layer is a row-major
// grid of 16 x 16 blocks, and the layers follow one another.
struct Layers : LayerTable {
  int hidden_tiles;  // the kernel's width over 16
  int single;        // a network of one matrix: layer 1 is an identity, with no parameters

  // Where the parameters lie.
  TDNN_ANYWHERE LayerTable stored() const {
    LayerTable table = *this;
    table.n_hidden -= single;
    return table;
  }

  TDNN_ANYWHERE bool is_skip(int layer) const { return skips && layer > 0 && reads_input(layer); }
  // The layers that read the network's input: layer 0, then the skip layers.
  TDNN_ANYWHERE int n_input_readers() const { return skips ? input_readers_before(n_hidden) : 1; }
  TDNN_ANYWHERE int input_reader(int index) const {
    int layer = 0;
    for (; index > 0; index -= is_skip(layer)) layer++;
    return layer;
  }

  // A skip layer's grid has the hidden tiles, then the input's.
  TDNN_ANYWHERE int in_tiles(int layer) const {
    return layer == 0 ? tiles_of(n_inputs)
                      : hidden_tiles + (is_skip(layer) ? tiles_of(n_inputs) : 0);
  }
  TDNN_ANYWHERE int out_tiles(int layer) const {
    return layer == n_hidden ? tiles_of(n_outputs) : hidden_tiles;
  }
  // How many pieces of at most the kernel's width these tiles make.
  TDNN_ANYWHERE int chunks(int tiles) const { return (tiles + hidden_tiles - 1) / hidden_tiles; }
  // The panels are those pieces, of all layers in turn.
  TDNN_ANYWHERE int first_panel(int layer) const {
    return layer ? chunks(in_tiles(0)) + layer - 1 : 0;
  }
  TDNN_ANYWHERE int n_panels() const { return first_panel(n_hidden) + chunks(out_tiles(n_hidden)); }
  TDNN_ANYWHERE int first_block(int layer) const {
    if (layer == 0) return 0;
    const int n_readers = skips ? input_readers_before(layer) : 1;
    return (n_readers * in_tiles(0) + (layer - 1) * hidden_tiles) * hidden_tiles;
  }
  TDNN_ANYWHERE int n_blocks() const {
    return first_block(n_hidden) + out_tiles(n_hidden) * hidden_tiles;
  }
  TDNN_ANYWHERE int n_bias_tiles() const {
    return bias ? n_hidden * hidden_tiles + out_tiles(n_hidden) : 0;
  }
  // Packed parameters: the blocks, then float32 biases. Transposed blocks may follow.
  TDNN_ANYWHERE int packed_bytes() const { return n_blocks() * kBlockBytes + n_bias_tiles() * 64; }
  // A slab of partial gradients: the blocks, then one for each tile of biases, in its column 0.
  TDNN_ANYWHERE int slab_floats() const { return (n_blocks() + n_bias_tiles()) * kBlockFloats; }
};

// A SYCL kernel is specialised for the fields of a shape. The first ones, up to LayerTable::skips,
// are sizes, and a size whose constant is 0 comes with the arguments.
constexpr int kSizes = sizeof(LayerTable) / sizeof(int) - 2;

struct ForwardShape {
  Layers layers;
  int activation, output_activation;
  int x, y;        // access bits
  int buffered_x;  // for the source's own input: the bytes in a row, or 0 for no PrefetchBuffer
};

struct BackwardShape {
  Layers layers;
  int activation, output_activation;
  int x, dy, v, dy_first_order, dx, dv, ddy;  // access bits
  int dparams;                                // whether they are wanted
  int buffered_x = 0, buffered_dy = 0;        // as in ForwardShape
  int rereads_x = 0;  // the source needs its input for dx too, so two buffers take turns

  TDNN_ANYWHERE int order() const { return v ? 2 : 1; }
  TDNN_ANYWHERE int buffered_row_bytes() const {
    return buffered_x * (1 + rereads_x) + buffered_dy;
  }
  // Whether the deltas of the outputs depend on their values.
  TDNN_ANYWHERE bool needs_outputs() const {
    return v || output_activation != int(Activation::none);
  }
  // A first-order ReLU's derivative shows in its value. Any other is stashed.
  TDNN_ANYWHERE bool stashes_derivatives() const {
    return v || activation != int(Activation::relu);
  }
};

// A grid's features, column by column. A word holds one float32 feature, or two of 16 bits.
struct WordColumns {
  unsigned* words;
  int stride;  // between columns
  int n_columns;
  int n_stored;  // the others are those of inactive levels, and read as 0
  DType dtype;
};

// For a source that computes the network's input: its own input, and the gradient of that.
struct Encoded {
  Matrix x, dx;
  WordColumns features = {};
};

// The biases follow the weights, but not at once in a segment of a network.
template <class Float>
struct Parameters {
  Float *weights, *biases;
};

// What both passes take. A launch covers the rows from first_row to end_row.
struct Pass {
  Index first_row, end_row;
  Parameters<const float> params;
  const char* packed;  // for weights that are streamed
  Matrix x;
  float input_padding;
  Encoded encoded;
};

struct NoSourceArgs {};

template <class SourceArgs = NoSourceArgs>
struct ForwardArgs {
  ForwardShape shape;
  Pass pass;
  Matrix y;
  SourceArgs source;
};

// The factors that keep gradients inside float16's range.
struct Scaling {
  const float* maxima;  // kMaxima for each scaled matrix, of which n_maxima are set
  int n_maxima;
  const float* unscale = nullptr;  // of a dy that is kScaled
  int n_own_rows = 0;  // if not 0, dy has only this many, and each sub-group reads them all itself
};

// Reading a large dy once more for its maximum would cost a tenth of backward. So the first attempt
// guesses the scale from a sample. A second, with the true maximum, is always queued behind it, and
// its kernels return at once unless a weight gradient overflowed.
struct Attempt {
  int* overflowed = nullptr;  // null for a call that makes only one
  int is_second = false;

  TDNN_ANYWHERE bool is_guess() const { return overflowed && !is_second; }
  TDNN_ANYWHERE bool is_needless() const { return is_second && !*overflowed; }
};

struct BackwardArgs {
  BackwardShape shape;
  Pass pass;
  Matrix dy, v, dy_first_order, dx, dv, ddy;
  Scaling scaling;
  char* stash;
  float* unscale;  // receives the factor that undoes the scaling of the slabs
  float* slabs;
  int n_slabs;        // fewer than there are writers only if they add atomically
  int slabs_are_set;  // if not, a writer's first sums overwrite its slab
  Attempt attempt = {};
};

struct PackArgs {
  Layers layers;
  Parameters<const float> params;
  char* packed;
  int with_transposed;
};

struct MaximaArgs {
  Index n_rows;
  Matrix dy, v, dy_first_order;
  int dy_columns, v_columns;
  float* maxima;
  float* zeroed = nullptr;  // shared slabs, whose own fill would cost a launch
  int n_zeroed = 0;         // a multiple of 4
  Attempt attempt = {};
};

struct ReduceArgs {
  Layers layers;
  const float* slabs;
  int n_slabs;
  int log2_runs;   // of four floats, that a work-group takes
  int lane_width;  // for by_lane_to_row_major(), or 0 if a block is row-major
  const float* unscale;
  Parameters<float> dparams;
  Attempt attempt;
};

constexpr int kHelperThreads = 256;  // of the pack, maxima and reduce kernels
constexpr int kReduceLoads = 9;      // that a thread of the reduce kernel has under way

}  // namespace tdnn::kernels::mlp
