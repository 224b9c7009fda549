// What benchmark-inference and benchmark-training share.
#pragma once

#include "tiny_dpcpp_nn/spec.h"

namespace benchmark {

using tdnn::DType;
using tdnn::Index;

// Training is forward, then backward to the weights.
enum class Mode { inference, training };

// A ReLU network whose inputs, outputs and hidden layers all have one width.
struct Case {
  Mode mode = Mode::inference;
  DType dtype = DType::float32;
  int width = 0;
  int depth = 0;  // the hidden layers
  Index batch = 0;

  Index n_weights() const { return Index(width) * width * (depth + 1); }
};

// Returns the exit status: 0, 1 for a wrong result or a failure, and 2 for a bad flag.
int run(Mode mode, int argc, char** argv);

}  // namespace benchmark
