// The arguments of the kernels for a network's derivatives, and how they divide their work. The
// host includes this too.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::derivatives {

// A sub-group carries one tile of samples along one direction, in these parts: the values, their
// first derivatives and their second.
constexpr int kParts = 3;
constexpr int kSubGroups = 8;
constexpr int kPanelTiles = 4;  // weight gradients are summed in squares of this many blocks a side

template <class T>
struct Parts {
  T values, first, second;
  TDNN_ANYWHERE T operator[](int part) const {
    return part == 0 ? values : part == 1 ? first : second;
  }
};

struct Shape {
  mlp::Layers layers;
  int activation, output_activation;  // as codes
  int order;
  Parts<int> x, y, dx;  // access bits. In backward, y stands for dy.
  int dparams;          // whether they are wanted
  int kept_layers;      // the products of this many last hidden layers wait in local memory

  // The most tiles of features that pass from one layer to the next, in either direction.
  TDNN_ANYWHERE int passed_tiles(bool is_backward) const {
    const int outputs = is_backward ? layers.out_tiles(layers.n_hidden) : 0;
    return outputs > layers.hidden_tiles ? outputs : layers.hidden_tiles;
  }
};

struct Args {
  Shape shape;
  Index first_row, end_row;
  int n_directions;
  const char* packed;  // the weights, and in backward their transposes too
  float input_padding;
  Parts<Matrix> x, y, dx;
  // In float16, the maxima of x and y as mlp/derivatives/scaling.h reads them.
  mlp::Scaling x_scaling, y_scaling;
  int headroom;  // the first derivatives are halved this many times, and the second twice as often
  char* scratch;
  Index scratch_bytes;  // of one sub-group
  float* unscale;       // receives the factor that undoes the scaling of the slabs
  float* slabs;         // one for each work-group
  int slabs_are_set;    // if not, the first sums overwrite them
};

}  // namespace tdnn::kernels::derivatives
