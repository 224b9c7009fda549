// The buffers of the wide kernels, and the arguments of their helpers. The host includes this too.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

// A strip is the weights from one tile of an operand to kStripTiles tiles of a result.
constexpr int kStripTiles = 4, kStripBytes = kStripTiles * kBlockBytes;
constexpr int kMaxRing = 64;  // strips in local memory

TDNN_ANYWHERE int strips_down(int n_tiles) { return (n_tiles + kStripTiles - 1) / kStripTiles; }

// The strips of a pass lie in the order of their use. Then come the first kMaxRing again,
// so that no copy has to wrap, and then float32 biases.
//
// Their sections are the layers going forward, the transposed layers going back, and last the
// transposed input columns of all the layers that have any.
struct StripLayout {
  Layers layers;
  int n_forward;   // layers
  int n_backward;  // layers
  int has_inputs;

  static TDNN_ANYWHERE StripLayout forward(const Layers& layers) {
    return {layers, layers.n_hidden + 1, 0, false};
  }
  static TDNN_ANYWHERE StripLayout backward(const BackwardShape& shape) {
    const int n_hidden = shape.layers.n_hidden;
    return {shape.layers, n_hidden + shape.needs_outputs(), n_hidden, shape.dx || shape.dv};
  }

  TDNN_ANYWHERE int n_sections() const { return n_forward + n_backward + has_inputs; }
  TDNN_ANYWHERE int operand_tiles(int section) const {
    if (section < n_forward) return layers.in_tiles(section);
    const int layer = layers.n_hidden - (section - n_forward);
    return layer ? layers.out_tiles(layer) : layers.n_input_readers() * layers.hidden_tiles;
  }
  TDNN_ANYWHERE int result_tiles(int section) const {
    if (section < n_forward) return layers.out_tiles(section);
    return section < n_forward + n_backward ? layers.hidden_tiles : layers.in_tiles(0);
  }
  TDNN_ANYWHERE int n_strips(int section) const {
    return strips_down(result_tiles(section)) * operand_tiles(section);
  }
  TDNN_ANYWHERE int n_strips() const {
    int n = 0;
    for (int section = 0; section < n_sections(); section++) n += n_strips(section);
    return n;
  }

  TDNN_ANYWHERE Index first_bias_byte() const { return Index(n_strips() + kMaxRing) * kStripBytes; }
  TDNN_ANYWHERE int n_biases() const {
    return 16 * kStripTiles * strips_down(layers.n_bias_tiles());
  }
  TDNN_ANYWHERE Index n_bytes() const { return first_bias_byte() + 4 * n_biases(); }
};

// A record has the tiles of one sub-group's rows, in global memory. These are their places in it.
struct RecordLayout {
  Layers layers;
  int is_backward;      // forward has only the input, and two layers that take turns
  int has_derivatives;  // as in BackwardShape::stashes_derivatives()

  TDNN_ANYWHERE int operand(int layer) const {
    if (layer == 0) return 0;
    return layers.in_tiles(0) + (is_backward ? layer - 1 : layer % 2) * layers.hidden_tiles;
  }
  TDNN_ANYWHERE int deltas(int layer) const { return operand(layers.n_hidden + 1 + layer); }
  // Of the activation that gives operand(layer).
  TDNN_ANYWHERE int derivatives(int layer) const {
    return deltas(layers.n_hidden + layer - 1) + layers.out_tiles(layers.n_hidden);
  }
  TDNN_ANYWHERE int n_tiles() const {
    if (!is_backward) return layers.in_tiles(0) + 2 * layers.hidden_tiles;
    return derivatives(has_derivatives ? layers.n_hidden + 1 : 1);
  }
};

// How RecordGradients divides its work. A panel has one tile of deltas for each sub-group.
struct PanelTiling {
  int sub_groups = 1;
  int inputs = 1;      // tiles in a panel
  int steps = 1;       // of 16 rows, between barriers
  int min_groups = 1;  // that should fit on a core

  TDNN_ANYWHERE int buffer_bytes() const { return (sub_groups + inputs) * steps * kBlockBytes; }
  // Two buffers, and a block of ones.
  TDNN_ANYWHERE int local_bytes() const { return 2 * buffer_bytes() + kBlockBytes; }

  TDNN_ANYWHERE int panels_across(int n_tiles) const { return (n_tiles + inputs - 1) / inputs; }
  TDNN_ANYWHERE int panels_across(const Layers& layers, int layer) const {
    const int hidden = layer ? layers.hidden_tiles : 0;
    return panels_across(hidden) + panels_across(layers.in_tiles(layer) - hidden);
  }
  TDNN_ANYWHERE int n_panels(const Layers& layers, int layer) const {
    return (layers.out_tiles(layer) + sub_groups - 1) / sub_groups * panels_across(layers, layer);
  }
};

struct PackStripsArgs {
  StripLayout layout;
  Parameters<const float> params;
  char* strips;
};

struct RecordGradientsArgs {
  RecordLayout layout;
  const char* records;
  int n_records;
  int is_folded;
  int n_panels;  // work-group g takes panel g % n_panels, and adds to slab g / n_panels
  float* slabs;
  int slabs_are_set;
};

}  // namespace tdnn::kernels::mlp
