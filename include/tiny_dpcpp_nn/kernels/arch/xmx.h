// The matrix step of matrix.h on Intel GPUs with XMX.
//
// The instruction multiplies 8 x 16 by 16 x kLanes. The weights are its left operand and each lane
// has one sample, so a layer's result packs into the next right operand with no shuffle. Blocks are
// row-major: weights [out][in], and samples [feature][sample].
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/xmx_step.h"

namespace tdnn::kernels {

// What all of Intel's units share.
template <class T, int kSubGroupSize, class Words = Vec<unsigned, 8>>
struct LanePerSample {
  using Format = T;
  static constexpr int kLanes = kSubGroupSize, kRows = kLanes, kRun = 16, kRuns = 1, kWarps = 1;
  using Sums = Vec<float, 16>;
  using Tile = Words;

  template <bool kLocal>
  struct Packing {
    static constexpr int kStep = 512;
    static constexpr bool kLoadsRuns = false;
    static TDNN_DEVICE int offset(Block, int row, int pair) { return 32 * row + 4 * pair; }
  };

  static TDNN_DEVICE int row(int /*run*/) { return arch::lane(); }
  static TDNN_DEVICE int column() { return 0; }

  // Block accesses, whose address is one for all lanes.
  static TDNN_DEVICE void save(char* to, const Tile& tile) {
    xmx::UnsignedWords words;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) words[i] = tile[i];
    __spirv_SubgroupBlockWriteINTEL((__attribute__((opencl_global)) unsigned*)to, words);
  }
  static TDNN_DEVICE Tile restore(const char* from, bool /*is_last*/ = false) {
    const auto words = __spirv_SubgroupBlockReadINTEL<xmx::UnsignedWords>(
        (__attribute__((opencl_global)) const unsigned*)from);
    Tile tile;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) tile[i] = words[i];
    return tile;
  }

  // As integers, negative numbers are below 0 and the hardware's NaN is above. Rounding comes
  // first, since the maximum can then put each half in its place.
  static TDNN_DEVICE unsigned pack_relu(float low, float high) {
    const xmx::Pair z = bit_cast<xmx::Pair>(arch::pack(T{}, low, high));
    return bit_cast<unsigned>(
        xmx::Pair{__spirv_ocl_s_max(z[0], short(0)), __spirv_ocl_s_max(z[1], short(0))});
  }
  // A product of integers, which puts each half in its place too. A choice would take one more
  // instruction for that.
  static TDNN_DEVICE Tile pack_where(const Tile& mask, const Sums& sums) {
    Tile tile;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) {
      const xmx::Pair z = bit_cast<xmx::Pair>(arch::pack(T{}, sums[2 * i], sums[2 * i + 1]));
      const auto kept = [&](int half) TDNN_INLINE {
        return short(z[half] * __spirv_ocl_s_min(feature(mask, 2 * i + half), short(1)));
      };
      tile[i] = bit_cast<unsigned>(xmx::Pair{kept(0), kept(1)});
    }
    return tile;
  }

 protected:
  static TDNN_DEVICE xmx::Words words(const Tile& tile) {
    xmx::Words vector;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) vector[i] = tile[i];
    return vector;
  }
  static TDNN_DEVICE short feature(const Tile& tile, int i) {
    using Features = short __attribute__((ext_vector_type(16)));
    return Features(words(tile))[i];
  }
};

template <class T, int kLanes>
struct XmxBackward;

template <class T, int kLanes, class Base = LanePerSample<T, kLanes>>
struct Xmx : Base {
  using ForBackward = XmxBackward<T, kLanes>;
  static constexpr bool kIsPlain = false;
  static constexpr int kGradientRuns = 16 / kLanes;
  using typename Base::Sums;
  using typename Base::Tile;

  using Left = xmx::Left<kLanes>;
  struct Weights {
    Left halves[2];
  };
  // Vectors of the compiler's own stay in place from one step of a loop to the next.
  struct Gradient {
    xmx::Floats halves[2 * kGradientRuns];
  };
  struct Deltas {
    xmx::Words runs[kGradientRuns];
  };
  using Inputs = Weights;
  struct Ones {
    xmx::LeftElement<kLanes> value;
  };

  // An address in local memory that all lanes share, as late_offset() is for an offset.
  static TDNN_DEVICE char* late_address(char* address) {
    using Local = __attribute__((opencl_local)) char*;
    return (char*)(Local)arch::shuffle((unsigned long)(Local)address, 0);
  }

  static TDNN_DEVICE int gradient_row(int run) { return run * kLanes + arch::lane(); }

  template <bool kLocal>
  static TDNN_DEVICE Weights load_weights(Block block) {
    if constexpr (kLocal && kLanes == 16 && !xmx::kIsEmulated) {  // with one address for both
      const auto both = __spirv_SubgroupBlockReadINTEL<xmx::SixteenShorts>(
          (__attribute__((opencl_local)) const unsigned short*)block.data);
      return {{Left(both.lo), Left(both.hi)}};
    }
    return {{xmx::load_left<kLanes, kLocal>(block.data),
             xmx::load_left<kLanes, kLocal>(block.data + 256)}};
  }
  // From global memory, where `start` and the block have the same upper 32 bits of their address.
  // Arc A has no 64-bit addition, and reads 128 bytes at a time.
  static TDNN_DEVICE Weights load_near(const char* start, unsigned offset) {
    static_assert(kLanes == 8);
    const auto quarter = [&](int i) TDNN_INLINE {
      auto at = bit_cast<unsigned __attribute__((ext_vector_type(2)))>(start);
      at[0] += offset + 128 * i;
      return __spirv_SubgroupBlockReadINTEL<unsigned __attribute__((ext_vector_type(4)))>(
          (__attribute__((opencl_global)) const unsigned*)bit_cast<unsigned long>(at));
    };
    const auto half = [&](int i) TDNN_INLINE {
      return Left(
          __builtin_shufflevector(quarter(2 * i), quarter(2 * i + 1), 0, 1, 2, 3, 4, 5, 6, 7));
    };
    return {{half(0), half(1)}};
  }
  static TDNN_DEVICE Weights load_copied(Block block) { return load_weights<true>(block); }

  static TDNN_DEVICE void multiply(Sums& sums, const Tile& tile, const Weights& weights) {
    const xmx::Words right = words(tile);
    TDNN_UNROLL
    for (int half = 0; half < 2; half++) {
      auto* const c = reinterpret_cast<xmx::LooseFloats*>(sums.values) + half;
      *c = xmx::multiply_add<T, kLanes>(weights.halves[half], right, *c);
    }
  }

  static TDNN_DEVICE void store_local(Block block, int part, const Tile& tile) {
    if constexpr (kLanes == 16) {
      store_rows(block, [&](int row) TDNN_INLINE { return feature(tile, row); });
    } else {
      short* samples = reinterpret_cast<short*>(block.data) + part * kLanes + arch::lane();
      TDNN_UNROLL
      for (int row = 0; row < 16; row++) samples[16 * row] = feature(tile, row);
    }
  }
  // A whole block from two tiles of 8 samples, which alternate in it.
  static TDNN_DEVICE void store_local(Block block, const Tile& even, const Tile& odd) {
    store_rows(block, [&](int row) TDNN_INLINE {
      const unsigned low = even[row / 2], high = odd[row / 2];
      return int(row % 2 ? __spirv_ocl_bitselect(high, low >> 16, 0xffffu)
                         : __spirv_ocl_bitselect(high << 16, low, 0xffffu));
    });
  }

  // In sub-groups of 16.
  static TDNN_DEVICE Tile load_local(Block block) {
    const Weights rows = load_weights<true>(block);
    Tile tile;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) {
      const Left& half = rows.halves[i / 4];
      tile[i] = bit_cast<unsigned>(xmx::Pair{half[2 * i % 8], half[2 * i % 8 + 1]});
    }
    return tile;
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
  static TDNN_DEVICE Ones ones(float odd = 1) {
    return {static_cast<xmx::LeftElement<kLanes>>(arch::pack(T{}, 1, odd))};
  }

  static TDNN_DEVICE void multiply_outer(Gradient& gradient, const Deltas& deltas,
                                         const Inputs& inputs) {
    TDNN_UNROLL
    for (int i = 0; i < 2 * kGradientRuns; i++) {
      gradient.halves[i] = xmx::multiply_add<T, kLanes>(inputs.halves[i % 2], deltas.runs[i / 2],
                                                        gradient.halves[i]);
    }
  }

  // Only the first half of the columns gets these sums.
  static TDNN_DEVICE void multiply_outer(Gradient& gradient, const Deltas& deltas, Ones ones) {
    TDNN_UNROLL
    for (int run = 0; run < kGradientRuns; run++) {
      gradient.halves[2 * run] = xmx::multiply_add<T, kLanes>(Left(ones.value), deltas.runs[run],
                                                              gradient.halves[2 * run]);
    }
  }

  static TDNN_DEVICE void add(Gradient& total, const Gradient& more) {
    TDNN_UNROLL
    for (int i = 0; i < 2 * kGradientRuns; i++) total.halves[i] += more.halves[i];
  }

  static TDNN_DEVICE void write_gradient(float* block, Gradient gradient, bool adds) {
    auto* const first = reinterpret_cast<xmx::LooseFloats*>(block + 16 * arch::lane());
    const auto at = [&](int i) TDNN_INLINE { return first + i / 2 * 2 * kLanes + i % 2; };
    if (adds) {
      TDNN_UNROLL
      for (int i = 0; i < 2 * kGradientRuns; i++) gradient.halves[i] += *at(i);
    }
    TDNN_UNROLL
    for (int i = 0; i < 2 * kGradientRuns; i++) *at(i) = gradient.halves[i];
  }

 private:
  using Base::feature, Base::words;

  template <class ValueInRow>
  static TDNN_DEVICE void store_rows(Block block, ValueInRow value) {
    TDNN_UNROLL
    for (int first = 0; first < 16; first += 8) {
      Left left;
      TDNN_UNROLL
      for (int i = 0; i < 8; i++) left[i] = value(first + i);
      xmx::store_left<kLanes>(block.data + 32 * first, left);
    }
  }
};

// For the narrow backward kernel. Tiles as vectors of the compiler's own stay in adjacent
// registers, which keeps that from spilling, but would cost forward more copies.
template <class T, int kLanes>
struct XmxBackward : Xmx<T, kLanes, LanePerSample<T, kLanes, xmx::UnsignedWords>> {};

// Arc B reads up to four blocks from global memory at once, if a block's halves alternate by rows.
template <class T>
struct XmxBackward<T, 16> : Xmx<T, 16, LanePerSample<T, 16, xmx::UnsignedWords>> {
  using Base = Xmx<T, 16, LanePerSample<T, 16, xmx::UnsignedWords>>;
  using typename Base::Weights;

  template <bool kLocal>
  struct Packing : Base::template Packing<kLocal> {
    static constexpr bool kLoadsRuns = !kLocal;
    static TDNN_DEVICE int offset(Block, int row, int pair) {
      return (kLocal ? 32 * row : row % 8 * 64 + row / 8 * 32) + 4 * pair;
    }
  };

  template <int kCount>
  static TDNN_DEVICE void load_blocks(Weights (&blocks)[kCount], const char* grid, int first) {
    unsigned short rows[16 * kCount];
    xmx::load_2d<8 * kCount>(rows, grid, 8 * first);
    TDNN_UNROLL
    for (int i = 0; i < 16 * kCount; i++)
      blocks[i / 8 % kCount].halves[i / 8 / kCount][i % 8] = rows[i];
  }
  template <bool kLocal>
  static TDNN_DEVICE Weights load_weights(Block block) {
    if constexpr (kLocal) return Base::template load_weights<true>(block);
    Weights one[1];
    load_blocks(one, block.data, 0);
    return one[0];
  }
};

template <class T>
using Xmx8 = Xmx<T, 8>;
template <class T>
using Xmx16 = Xmx<T, 16>;

}  // namespace tdnn::kernels
