// Plain types that host code and kernels share. NVRTC has no standard library, so none is included.
#pragma once

namespace tdnn {

using Index = long long;

enum class DType : int { float32, float16, bfloat16 };

enum class Activation : int {
  none,
  relu,
  leaky_relu,
  silu,
  exponential,
  sine,
  sigmoid,
  tanh,
  softplus,
  squareplus,
  gelu,
  elu,
};

enum class Interpolation : int { nearest, linear, smoothstep };

// One row a sample, in the back end's memory. A row's elements are adjacent. `data` needs only the
// alignment of one element, and is null for an argument that is absent or a result not wanted.
struct Matrix {
  void* data = nullptr;
  Index stride = 0;  // in elements; an input may have 0, to repeat one row
  DType dtype = DType::float32;
};

// One resolution of a grid. The caller computes these once, so that all back ends agree on them.
struct GridLevel {
  Index first_entry;
  float scale;
  unsigned resolution;
  unsigned n_entries;
  int hashed;
};

}  // namespace tdnn
