// The shape of each layer of a network, and where its parameters lie. Planners and kernels of all
// back ends read this, so it includes no standard library.
#pragma once

#include "tiny_dpcpp_nn/types.h"

#if defined(__CUDACC__)
#define TDNN_ANYWHERE __host__ __device__ __forceinline__ constexpr
#else
#define TDNN_ANYWHERE __attribute__((always_inline)) constexpr
#endif

namespace tdnn {

// Layers 0 to n_hidden - 1 are hidden, and layer n_hidden writes the outputs. The parameters are
// their row-major matrices, first to last, then their biases if there are any.
//
// A matrix has two runs of columns: for the outputs of the layer before, then for the network's
// padded input. Layer 0 has only the second, a skip layer has both, and any other only the first.
struct LayerTable {
  static constexpr int kLastSkip = 30;

  int n_inputs;
  int n_outputs;
  int width;
  int n_hidden;
  int skips;  // bit i is set if layer i is a skip layer
  int bias;

  static TDNN_ANYWHERE int padded(int n) { return (n + 15) / 16 * 16; }

  TDNN_ANYWHERE bool reads_input(int layer) const {
    return layer == 0 || (layer <= kLastSkip && (skips >> layer & 1));
  }
  // How many layers before this one read the network's input.
  TDNN_ANYWHERE int input_readers_before(int layer) const {
    int n = layer > 0;
    for (int left = layer > kLastSkip ? skips : skips & ((1 << layer) - 1); left; left &= left - 1)
      ++n;
    return n;
  }

  TDNN_ANYWHERE int hidden_columns(int layer) const { return layer ? width : 0; }
  TDNN_ANYWHERE int input_columns(int layer) const {
    return reads_input(layer) ? padded(n_inputs) : 0;
  }
  TDNN_ANYWHERE int columns(int layer) const {
    return hidden_columns(layer) + input_columns(layer);
  }
  TDNN_ANYWHERE int rows(int layer) const { return layer < n_hidden ? width : padded(n_outputs); }
  // Without the padded outputs, which are stored but reach nothing.
  TDNN_ANYWHERE int used_rows(int layer) const { return layer < n_hidden ? width : n_outputs; }

  TDNN_ANYWHERE Index first_weight(int layer) const {
    const Index hidden = layer ? Index(layer - 1) * width : 0;
    return width * (hidden + Index(input_readers_before(layer)) * padded(n_inputs));
  }
  TDNN_ANYWHERE Index n_weights() const {
    return first_weight(n_hidden) + Index(rows(n_hidden)) * columns(n_hidden);
  }
  TDNN_ANYWHERE Index first_bias(int layer) const { return n_weights() + Index(layer) * width; }
  TDNN_ANYWHERE Index n_params() const {
    return bias ? first_bias(n_hidden) + rows(n_hidden) : n_weights();
  }
};

}  // namespace tdnn
