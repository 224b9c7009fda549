// The kinds of encoding. Kernels include this too, so it uses no standard library.
#pragma once

namespace tdnn {

// A new kind goes last, here and in python/tiny_dpcpp_nn/_model/kinds.py.
enum class EncodingKind : int {
  constant,
  identity,
  frequency,
  triangle_wave,
  one_blob,
  spherical_harmonics,
  grid,
};

// A formula makes this many features from each input alone. The kinds that are no formula have 0,
// and a number that is no kind has -1.
constexpr int features_per_input(EncodingKind kind, int count) {
  switch (kind) {
    case EncodingKind::identity: return 1;
    case EncodingKind::frequency: return 2 * count;
    case EncodingKind::triangle_wave:
    case EncodingKind::one_blob: return count;
    case EncodingKind::constant:
    case EncodingKind::spherical_harmonics:
    case EncodingKind::grid: return 0;
  }
  return -1;
}

// Whether it is a kind at all, and whether it is a formula.
constexpr bool is_known(EncodingKind kind) { return features_per_input(kind, 1) >= 0; }
constexpr bool is_formula(EncodingKind kind) { return features_per_input(kind, 1) > 0; }

// One coordinate of a grid or of spherical harmonics: (x[input] - low) * factor, in float32.
struct InputAxis {
  int input;
  float low;
  float factor;
};

constexpr int kMaxAxes = 4;

}  // namespace tdnn
