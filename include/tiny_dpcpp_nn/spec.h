// What a model computes, and where its parameters lie.
#pragma once

#include <limits>
#include <vector>

#include "tiny_dpcpp_nn/encoding_kinds.h"
#include "tiny_dpcpp_nn/layer_table.h"

namespace tdnn {

// A multi-layer perceptron. layers() says where its parameters lie.
struct NetworkSpec {
  int n_inputs = 0;
  int n_outputs = 0;
  int width = 64;
  int n_hidden_layers = 0;
  Activation activation = Activation::relu;
  Activation output_activation = Activation::none;
  bool bias = false;
  float input_padding = 1;  // the value of the inputs from n_inputs to padded_inputs()
  // Hidden layers, counted from 0, that take the padded input after the layer before's output.
  std::vector<int> skip_layers = {};
  float softplus_beta = 10;  // softplus is log(1 + exp(beta x)) / beta
  float sine_omega = 1;      // sine is sin(omega x)

  // softplus_beta or sine_omega for those two activations, and 0 for the others.
  float factor_of(Activation kind) const;
  LayerTable layers() const;
  int padded_inputs() const;
  int padded_outputs() const;
  Index n_weights() const;
  Index n_params() const;
  // Throws std::invalid_argument unless some back end fuses this network: hidden layers of at most
  // 256 neurons or, with no hidden layer, at most 256 outputs. A GPU back end may refuse more.
  void validate() const;
};

// Maps a range of the inputs to a range of the features.
struct EncodingPart {
  EncodingKind kind = EncodingKind::identity;
  int first_input = 0;
  int n_inputs = 0;
  int first_output = 0;
  // By kind: the columns, unused, the frequencies (twice), the bins, the degree, a level's
  // features.
  int count = 0;
  float scale = 1;   // identity
  float offset = 0;  // identity, and the value of a constant
  Interpolation interpolation = Interpolation::linear;
  std::vector<GridLevel> levels;
  Index first_param = 0;
  // A grid or spherical harmonics may have one of these for each of n_inputs, in place of a range.
  // first_input is then 0.
  std::vector<InputAxis> axes{};
  // A grid's levels from this one on give 0 and get no gradient. No choice of kernel depends on it.
  int n_active_levels = std::numeric_limits<int>::max();

  int n_outputs() const;
  Index n_params() const;
};

// A concatenation. The parts' features and parameters follow one another with no gap, and padding
// is a constant part. Parts may share inputs or leave some unread.
struct EncodingSpec {
  int n_inputs = 0;
  std::vector<EncodingPart> parts;

  int n_outputs() const;
  Index n_params() const;
  // Whether second-order calls are possible, which they are with every kind of part.
  bool has_second_order() const;
  // Throws std::invalid_argument if a part is malformed, or is a grid of more than 4 inputs.
  void validate() const;
};

}  // namespace tdnn
