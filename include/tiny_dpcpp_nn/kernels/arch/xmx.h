// The matrix step of matrix.h on Intel GPUs.
//
// The instruction multiplies 8 x 16 by 16 x kLanes. The weights are its left operand and each lane
// has one sample, so a layer's result packs into the next right operand with no shuffle. Blocks are
// row-major: weights [out][in], and staged samples [feature][sample].
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/xmx_step.h"

namespace tdnn::kernels {

// kInstruction is false for GPUs without XMX, which take the same step in plain arithmetic.
template <class T, int kSubGroupSize, bool kInstruction>
struct IntelUnit {
  using Format = T;
  static constexpr bool kIsPlain = !kInstruction;
  static constexpr int kLanes = kSubGroupSize, kRows = kLanes, kRun = 16, kRuns = 1;
  static constexpr int kGradientRuns = 16 / kLanes, kTeam = 1;

  using Left = xmx::Left<kLanes>;
  using Sums = Vec<float, 16>;
  using Tile = Vec<unsigned, 8>;
  struct Weights {
    Left halves[2];
  };
  using Gradient = Vec<float, 16 * kGradientRuns>;
  struct Deltas {
    xmx::Words runs[kGradientRuns];
  };
  using Inputs = Weights;

  template <bool kLocal>
  struct Packing {
    static constexpr int kStep = 512;
    static TDNN_DEVICE int offset(Block, int row, int pair) { return 32 * row + 4 * pair; }
  };

  static TDNN_DEVICE int row(int /*run*/) { return arch::lane(); }
  static TDNN_DEVICE int column() { return 0; }
  static TDNN_DEVICE int gradient_row(int run) { return run * kLanes + arch::lane(); }

  template <bool kLocal>
  static TDNN_DEVICE Weights load_weights(Block block) {
    return {{xmx::load_left<kLanes, kLocal, kInstruction>(block.data),
             xmx::load_left<kLanes, kLocal, kInstruction>(block.data + 256)}};
  }
  static TDNN_DEVICE Weights load_copied(Block block) { return load_weights<true>(block); }

  static TDNN_DEVICE void multiply(Sums& sums, const Tile& tile, const Weights& weights) {
    xmx::Words right;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) right[i] = tile[i];
    step(sums.values, weights, right);
  }

  // As integers, negative floats are below 0 and the hardware's NaN is above.
  static TDNN_DEVICE unsigned pack_relu(float low, float high) {
    const auto relu = [](float z) { return bit_cast<float>(xmx::max(bit_cast<int>(z), 0)); };
    return arch::pack(T{}, relu(low), relu(high));
  }
  static TDNN_DEVICE unsigned pack_where(unsigned mask, float low, float high) {
    return arch::pack(T{}, mask & 0xffff ? low : 0, mask > 0xffff ? high : 0);
  }

  static TDNN_DEVICE void stage(Block block, int part, const Tile& tile) {
    auto* samples = reinterpret_cast<unsigned short*>(block.data) + part * kLanes + arch::lane();
    TDNN_UNROLL
    for (int i = 0; i < 16; i++) samples[16 * i] = tile[i / 2] >> (i % 2 * 16);
  }

  static TDNN_DEVICE Deltas load_deltas(Block block) {
    Deltas deltas;
    TDNN_UNROLL
    for (int run = 0; run < kGradientRuns; run++) {
      deltas.runs[run] = reinterpret_cast<const xmx::LooseWords*>(block.data)[gradient_row(run)];
    }
    return deltas;
  }
  static TDNN_DEVICE Inputs load_inputs(Block block) { return load_weights<true>(block); }
  static TDNN_DEVICE Inputs ones() {
    const Left left = static_cast<xmx::LeftElement<kLanes>>(arch::pack(T{}, 1, 1));
    return {{left, left}};
  }

  static TDNN_DEVICE void multiply_outer(Gradient& gradient, const Deltas& deltas,
                                         const Inputs& inputs) {
    TDNN_UNROLL
    for (int run = 0; run < kGradientRuns; run++) {
      step(gradient.values + 16 * run, inputs, deltas.runs[run]);
    }
  }

  static TDNN_DEVICE void write_gradient(float* block, const Gradient& gradient, bool adds) {
    TDNN_UNROLL
    for (int first = 0; first < kGradientRuns * kRun; first += 4) {
      auto* to =
          reinterpret_cast<Vec<float, 4>*>(block + 16 * gradient_row(first / kRun) + first % kRun);
      Vec<float, 4> values{
          {gradient[first], gradient[first + 1], gradient[first + 2], gradient[first + 3]}};
      if (adds) {
        const Vec<float, 4> old = *to;
        TDNN_UNROLL
        for (int i = 0; i < 4; i++) values[i] += old[i];
      }
      arch::store(to, values);
    }
  }

 private:
  static TDNN_DEVICE void step(float* sums, const Weights& left, xmx::Words right) {
    TDNN_UNROLL
    for (int half = 0; half < 2; half++) {
      xmx::Floats c;
      TDNN_UNROLL
      for (int i = 0; i < 8; i++) c[i] = sums[8 * half + i];
      c = xmx::multiply_add<T, kLanes, kInstruction>(left.halves[half], right, c);
      TDNN_UNROLL
      for (int i = 0; i < 8; i++) sums[8 * half + i] = c[i];
    }
  }
};

template <class T>
using Xmx8 = IntelUnit<T, 8, true>;
template <class T>
using Xmx16 = IntelUnit<T, 16, true>;
// Sub-groups of 8 leave a lane the most registers. Iris Xe and the Core Ultras without XMX have
// them.
template <class T>
using Plain = IntelUnit<T, 8, false>;

}  // namespace tdnn::kernels
