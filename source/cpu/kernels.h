// The border between planning, which is compiled once, and the kernels in simd/, which are compiled
// for each instruction set.
//
// Only plain data crosses it. The kernels must not use an inline function or a template from
// outside their namespace, the standard library's included: the linker could pick their vectorised
// copy for the whole program.
#pragma once

#include "cpu/product.h"
#include "tiny_dpcpp_nn/derivatives.h"
#include "tiny_dpcpp_nn/kernels/training/adam_options.h"

namespace tdnn::cpu {

// Kernels work on tiles: some rows of a matrix, transposed. A line of a tile holds one column of
// the matrix, so that each SIMD lane has one sample.
struct Lines {
  float* data;
  Index pitch;  // from one line to the next
};

constexpr int kTileRows = 64;  // the tiles of a wide bfloat16 network have a multiple of this
constexpr int kMaxLanes = 16;
constexpr int kMaxWidth = 256;  // as NetworkSpec::validate() demands

// The pairs of bfloat16 that hold this many terms of a product, with their padding.
static constexpr int padded_pairs(int n_terms) { return (n_terms + 31) / 32 * 16; }

// Rows of a call's matrices, from `begin` up to `end`.
struct Rows {
  Index begin;
  Index end;
};

// The columns of a layer's matrix that multiply one source.
struct Columns {
  int n_inputs;                    // without padding; 0 if the layer lacks this source
  Index weights;                   // offset in the parameters
  Index sums;                      // offset in Sums::weights
  Index transposed;                // offset in a job's transposed weights, or -1
  Index packed, packed_transpose;  // offsets in a job's packed weights
};

struct Layer {
  Columns main;  // the layer before's outputs or, in layer 0, the network's input
  Columns skip;  // the network's input, in a skip layer
  int n_outputs;
  Activation activation;
  float factor;  // of the activation
  int weights_stride, sums_stride, transposed_stride;
  Index biases;     // offset in a job's biases, or -1
  Index bias_sums;  // offset in Sums::biases
  int kept;         // the first of its columns in a job's `kept`, or -1
  int first_line;   // the outputs of the layers before this one, each padded to kMaxLanes
};

struct NetworkJob {
  const Layer* layers;
  int n_layers;
  const float* params;
  const float* biases;      // with the padded inputs folded in
  const float* transposed;  // null unless the ReLU kernels run
  int hidden_stride;        // between the rows of their tiles
  bool is_wide;             // a layer's weights outgrow the cache, so they are fetched ahead
  // Or null. The square matrices between hidden layers, with rows hidden_stride apart, in the order
  // in which backward reads them: as they are for the ReLU kernels, and transposed for the others.
  const float* backward_weights;
  Matrix kept;  // the costly hidden layers' sums, for backward. A ReLU may have been applied.
  int tile_rows;
  Index pitch;                      // of the tiles
  const Bfloat16Kernels* bfloat16;  // null in float32
  const float* packed;              // the weights as these kernels read them
};

// Where a thread adds up the parameters' gradients.
struct Sums {
  float* weights;  // a row for each output, with rows and columns padded to kMaxLanes
  float* biases;   // kMaxLanes terms for each output
};

struct GradientScratch {
  Sums sums;
  float* rows;  // scratch for a tile turned back into rows
  int rows_stride;
};

// Tiles for the input, and for the outputs of even and odd layers.
struct ForwardScratch {
  float* x;
  float* outputs[2];
};

struct BackwardScratch {
  float* x;
  float* v;
  // These four have a line for each output of each layer.
  float* values;
  float* slopes;
  float* tangents;
  float* curvatures;
  float* gradients[2];
  float* curvature_gradients[2];
  float* dx;  // these two collect the terms of all layers that read the input
  float* dv;
  GradientScratch gradient;
};

// A tile of derivatives has this many samples, and its lines have a run of them for each part.
static constexpr int derivative_samples(int n_lanes) { return n_lanes > 8 ? 32 : 16; }

struct DerivativesScratch {
  int max_directions;  // in one tile
  Index pitch;         // from one line to the next
  float* x;
  float* passing[2];  // the results or the gradients of even and odd layers
  // The rest is for backward. The first three have a line for each output of each layer.
  float* products;
  float* results;
  float* slopes;  // the activation's first three derivatives
  float* dx;
  GradientScratch gradient;
};

// An EncodingPart without its std::vectors. If it has axes, they are its inputs.
struct Part {
  EncodingKind kind;
  int first_input;
  int n_inputs;
  int first_output;
  int count;
  int per_input;  // a formula's features
  float scale;
  float offset;
  Interpolation interpolation;
  const GridLevel* levels;
  int n_levels;
  int n_active_levels;
  Index first_param;
};

// An encoding works on a sheet: a block of rows of all the call's matrices, transposed. Its lines
// are as long as the block, so a level of a grid streams through the few that it needs.
// The first line of each matrix in a sheet, or -1.
struct SheetLayout {
  int x, v, dy, dy_first_order, dx;
  int y;  // the features, or in a second-order call ddy
  int n_lines;
};

struct EncodingJob {
  const Part* parts;
  int n_parts;
  const InputAxis* axes;  // of all parts. Their lines follow the inputs' in x, v and dx.
  int n_axes;
  int n_inputs;
  int n_outputs;
  const float* params;
  SheetLayout layout;
  Matrix x, v, dy, dy_first_order, dx, y;
};

// What one thread adds to the gradient of one level of a grid.
struct LevelShare {
  const Part* part;
  int level;
  unsigned first_entry;
  unsigned n_entries;
  float* gradient;  // of the whole level
};

struct NetworkKernels {
  void (*forward)(const NetworkJob&, const Forward&, Rows, const ForwardScratch&);
  // The same from a sheet of inputs.
  void (*forward_features)(const NetworkJob&, Lines x, const Matrix& y, Rows,
                           const ForwardScratch&);
  // Adds the parameters' gradients to scratch.gradient.
  void (*backward)(const NetworkJob&, const NetworkBackward&, Rows, const BackwardScratch&);
};

struct AdamCall {
  AdamStep step;
  int* shared_steps;  // may be null
  bool has_options;   // whether the next two do anything
  kernels::AdamOptions options;
  kernels::AdamBounds bounds;
  // The bias correction of each step from the first, until it is 1 for good. May be null.
  const float* corrections;
  int n_corrections;
};

struct Kernels {
  int n_lanes;
  NetworkKernels any_network;
  NetworkKernels relu_network;  // for a job with transposed weights, and up to the first order
  void (*transpose)(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                    int n_columns);
  void (*derivatives_forward)(const NetworkJob&, const DerivativesForward&, Rows,
                              const DerivativesScratch&);
  void (*derivatives_backward)(const NetworkJob&, const DerivativesBackward&, Rows,
                               const DerivativesScratch&);
  // Fills the sheet, level by level, and writes the job's y and dx.
  void (*encode)(const EncodingJob&, Rows, Lines);
  void (*add_level_gradient)(const EncodingJob&, const LevelShare&, Index n_rows, Lines);
  void (*adam_step)(const AdamCall&, Index begin, Index end);
};

}  // namespace tdnn::cpu
