// Holds a network or an encoding against the reference, on every instruction set.
#pragma once

#include "harness.h"

namespace tdnn::test {

// The batch repeats the rows of x, so that a large one costs the reference no more than a small
// one.
struct Batch {
  Index n_rows;
  int n_threads;
  Floats x;
  Floats params;
  DType dtype = DType::float32;
};

// Of a result, relative to its largest value. In bfloat16 each layer rounds to within 2^-9.
inline double tolerance(DType dtype) { return dtype == DType::float32 ? 3e-5 : 2e-2; }

// Forward and backward of both orders, with all results and with a random choice of them.
void compare(const NetworkSpec& spec, const Batch& batch);
void compare(const EncodingSpec& spec, const Batch& batch);

std::string describe(const NetworkSpec& spec);
// Random parameters that keep the activations near 1.
Floats draw_params(const NetworkSpec& spec);

// `max_entries` is a power of two unless `tiled`.
EncodingPart make_grid(int n_inputs, int n_features, int n_levels, unsigned max_entries,
                       Interpolation interpolation = Interpolation::linear, bool tiled = false);
// Lays out the parts' features and parameters.
EncodingSpec concatenate(int n_inputs, std::vector<EncodingPart> parts);

}  // namespace tdnn::test
