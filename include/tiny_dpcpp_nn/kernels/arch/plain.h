// The matrix step of matrix.h in ordinary arithmetic, for Intel GPUs without XMX: Iris Xe and the
// first Core Ultras. Sub-groups of 8 leave a lane the most registers, and each lane has one sample.
//
// Those registers are still few, so a product is a short loop that reads its block as it goes. The
// lanes convert one part of it each, and hand the values round. Blocks are row-major: weights
// [out][in], as for XMX, and samples [sample][feature].
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"
#include "tiny_dpcpp_nn/kernels/arch/xmx.h"

namespace tdnn::kernels {

template <class T>
struct Plain : LanePerSample<T, 8> {
  using ForBackward = Plain;
  static constexpr bool kIsPlain = true;
  using typename LanePerSample<T, 8>::Sums;
  using typename LanePerSample<T, 8>::Tile;

  template <bool kLocal>
  struct Unread {
    const char* data;

    template <int N>
    TDNN_DEVICE Vec<unsigned, N> words(int first) const {
      using Vector = typename arch::Native<unsigned, N>::Vector;
      Vector vector;
      if constexpr (kLocal) {
        vector = *(const __attribute__((opencl_local)) Vector*)(data + 4 * first);
      } else {
        vector = *(const __attribute__((opencl_global)) Vector*)(data + 4 * first);
      }
      Vec<unsigned, N> values;
      TDNN_UNROLL
      for (int i = 0; i < N; i++) values[i] = vector[i];
      return values;
    }
  };
  using Gradient = Vec<float, 32>;  // the rows 2 * lane and 2 * lane + 1
  using Deltas = Unread<true>;
  using Inputs = Unread<true>;
  struct Ones {};

  template <bool kLocal>
  static TDNN_DEVICE Unread<kLocal> load_weights(Block block) {
    return {block.data};
  }
  static TDNN_DEVICE Unread<true> load_copied(Block block) { return {block.data}; }

  // Four inputs a turn. The tile rotates, since registers cannot be indexed.
  template <bool kLocal>
  static TDNN_DEVICE void multiply(Sums& sums, Tile tile, Unread<kLocal> weights) {
    TDNN_NO_UNROLL
    for (int word = 0; word < 8; word += 2) {
      TDNN_UNROLL
      for (int first = 0; first < 16; first += 8) {
        const auto row = weights.template words<2>(8 * (first + arch::lane()) + word);
        TDNN_UNROLL
        for (int k = 0; k < 4; k++) {
          const float weight = feature(row, k), input = feature(tile, k);
          TDNN_UNROLL
          for (int i = 0; i < 8; i++) {
            sums[first + i] = arch::fma(arch::shuffle(weight, i), input, sums[first + i]);
          }
        }
      }
      TDNN_UNROLL
      for (int i = 0; i < 6; i++) tile[i] = tile[i + 2];
    }
  }

  static TDNN_DEVICE void store_local(Block block, int part, const Tile& tile) {
    arch::store(reinterpret_cast<Tile*>(block.data) + 8 * part + arch::lane(), tile);
  }

  static TDNN_DEVICE Deltas load_deltas(Block block) { return {block.data}; }
  static TDNN_DEVICE Inputs load_inputs(Block block) { return {block.data}; }
  static TDNN_DEVICE Ones ones() { return {}; }

  static TDNN_DEVICE void multiply_outer(Gradient& gradient, Deltas deltas, Inputs inputs) {
    TDNN_NO_UNROLL
    for (int sample = 0; sample < 16; sample++) {
      const Vec<float, 2> left = own_pair(deltas, sample), right = own_pair(inputs, sample);
      TDNN_UNROLL
      for (int i = 0; i < 32; i++) {
        gradient[i] = arch::fma(left[i / 16], arch::shuffle(right[i % 2], i % 16 / 2), gradient[i]);
      }
    }
  }

  // Only the first column gets these sums.
  static TDNN_DEVICE void multiply_outer(Gradient& gradient, Deltas deltas, Ones) {
    TDNN_NO_UNROLL
    for (int sample = 0; sample < 16; sample++) {
      const Vec<float, 2> left = own_pair(deltas, sample);
      gradient[0] += left[0];
      gradient[16] += left[1];
    }
  }

  static TDNN_DEVICE void write_gradient(float* block, const Gradient& gradient, bool adds) {
    TDNN_UNROLL
    for (int first = 0; first < 32; first += 8) {
      float* const to = block + 32 * arch::lane() + first;
      Vec<float, 8> sums = adds ? arch::load_vector<8>(to) : Vec<float, 8>{};
      TDNN_UNROLL
      for (int i = 0; i < 8; i++) sums[i] += gradient[first + i];
      arch::store_vector(to, sums);
    }
  }

 private:
  template <int N>
  static TDNN_DEVICE float feature(const Vec<unsigned, N>& pairs, int i) {
    return arch::unpack(T{}, pairs[i / 2])[i % 2];
  }
  static TDNN_DEVICE Vec<float, 2> own_pair(Unread<true> block, int sample) {
    return arch::unpack(T{}, block.template words<1>(8 * sample + arch::lane())[0]);
  }
};

}  // namespace tdnn::kernels
