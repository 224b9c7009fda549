// The encodings whose every feature is a function of one input.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

struct Feature {
  float value;
  float slope;
};

// x * 2^octave modulo 2, with no rounding, in [-1, 1].
TDNN_DEVICE float reduce_octave(float x, int octave) {
  // From 2^24 on, every float is even. Adding 0 * x keeps an infinite or NaN input visible.
  const float scaled = x * power_of_two(octave < 127 ? octave : 127);
  const float magnitude = arch::min(arch::abs(scaled), 16777216.f) + 0 * x;
  const float rest = magnitude - 2 * arch::floor(0.5f * magnitude);
  const float centred = rest > 1 ? rest - 2 : rest;
  return x < 0 ? -centred : centred;
}

// sin(pi t) for |t| <= 1/2, to float32 accuracy, which the hardware's sine does not promise.
TDNN_DEVICE float sin_pi(float t) {
  const float s = t * t;
  const float tail = 0.0821458866f + s * (-0.00737043095f + s * 0.000466302806f);
  return t *
         (3.14159265f + s * (-5.16771278f + s * (2.55016404f + s * (-0.599264529f + s * tail))));
}

TDNN_DEVICE Feature frequency(float x, int index) {
  const int octave = index / 2;
  const float t = reduce_octave(x, octave);
  const float sine = sin_pi(arch::abs(t) > 0.5f ? (t > 0 ? 1 : -1) - t : t);
  const float cosine = sin_pi(0.5f - arch::abs(t));
  const float rate = 3.14159265f * power_of_two(octave < 126 ? octave : 126);
  return index % 2 ? Feature{cosine, -rate * sine} : Feature{sine, rate * cosine};
}

TDNN_DEVICE Feature triangle_wave(float x, int octave) {
  const float phase = 0.5f * reduce_octave(x, octave) + 0.25f * (octave % 4);
  const float centred = phase - arch::floor(phase) - 0.5f;
  const float rate = 2 * power_of_two(octave < 126 ? octave : 126);
  return {4 * arch::abs(centred) - 1, centred < 0 ? -rate : rate};
}

// The integral, less its constant, of the quartic kernels round x - 1, x and x + 1 up to an edge.
TDNN_DEVICE Feature blob_integral(float x, int edge, int n_bins) {
  Feature sum{0, 0};
  TDNN_UNROLL
  for (int turn = -1; turn <= 1; turn++) {
    const float distance = arch::fma(-x, float(n_bins), float(edge + turn * n_bins));
    const float u = distance < -1 ? -1 : distance > 1 ? 1 : distance;
    const float s = u * u;
    sum.value += u * (15.f / 16 + s * (-10.f / 16 + s * (3.f / 16)));
    sum.slope -= 15.f / 16 * n_bins * (1 - s) * (1 - s);
  }
  return sum;
}

// Feature `index` of one input.
TDNN_DEVICE Feature evaluate(const FormulaArgs& args, float x, int index) {
  switch (args.formula) {
    case Formula::frequency: return frequency(x, index);
    case Formula::triangle_wave: return triangle_wave(x, index);
    case Formula::one_blob: {
      const Feature left = blob_integral(x, index, args.count);
      const Feature right = blob_integral(x, index + 1, args.count);
      return {right.value - left.value, right.slope - left.slope};
    }
    default: return {x * args.scale + args.offset, args.scale};
  }
}

// One thread for each kStoreRun features.
struct FormulaForward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const unsigned runs_per_row = (args.n_outputs + kStoreRun - 1) / kStoreRun;
    const int row = global_thread() / runs_per_row;
    const int column = global_thread() % runs_per_row * kStoreRun;
    if (row >= args.n_rows) return;

    Vec<float, kStoreRun> features{{args.offset, args.offset, args.offset, args.offset}};
    if (args.formula != Formula::constant) {
      int input = unsigned(column) / args.count;
      int index = column - input * args.count;
      TDNN_UNROLL
      for (int i = 0; i < kStoreRun; i++) {
        if (input >= args.n_inputs) continue;
        features[i] = evaluate(args, *element_at<float>(args.x, row, input), index).value;
        if (++index == args.count) index = 0, input++;
      }
    }
    store_run(args.y, row, column, features, args.n_outputs - column);
  }
};

// One thread for each input.
struct FormulaBackward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread() / args.n_inputs;
    const int input = global_thread() % args.n_inputs;
    if (row >= args.n_rows) return;

    const float x = *element_at<float>(args.x, row, input);
    float dx = 0;
    for (int first = 0; first < args.count; first += kStoreRun) {
      const int n_valid = args.count - first;
      const auto dy = load_run<kStoreRun>(args.y, row, input * args.count + first, n_valid);
      TDNN_UNROLL
      for (int i = 0; i < kStoreRun; i++) {
        if (i < n_valid) dx += dy[i] * evaluate(args, x, first + i).slope;
      }
    }
    store_input_gradient(args.dx, row, input, dx, args.add_to_dx);
  }
};

}  // namespace tdnn::kernels
