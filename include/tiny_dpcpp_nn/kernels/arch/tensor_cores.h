// The matrix step of matrix.h on mma.sync.m16n8k16. sm_75 has only float16, and half of that shape.
//
// The instruction gives lane (g, t) = (lane / 4, lane % 4) the columns 2t, 2t + 1, 2t + 8 and 2t
// + 9. We call those the features 4t to 4t + 3 and permute the weights to match, so that a lane
// reads and writes its rows with vector accesses. In local memory a block is the four 8 x 8
// matrices of ldmatrix.
// All such matrices of a grid lie in row-major order, as wgmma needs them.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"

namespace tdnn::kernels {

template <class T>
struct TensorCores {
  using Format = T;
  using ForBackward = TensorCores;
  static constexpr bool kIsPlain = false;
  static constexpr int kLanes = 32, kRows = 16, kRun = 4, kRuns = 2;
  static constexpr int kWarps = 1;

  using Sums = Vec<float, 8>;
  using Tile = Vec<unsigned, 4>;
  using Weights = Vec<unsigned, 4>;
  using Gradient = Vec<float, 8>;
  using Deltas = Vec<unsigned, 4>;
  using Inputs = Vec<unsigned, 4>;

  template <bool kLocal>
  struct Packing {
    static constexpr int kStep = kLocal ? 256 : 512;
    static constexpr bool kLoadsRuns = false;
    // Where the weights [row][2 * pair] and [row][2 * pair + 1] lie, in bytes from block.data.
    static TDNN_DEVICE int offset(Block block, int row, int pair) {
      const int lane = (row / 4 * 2 + (row & 1)) * 4 + pair / 2;
      return kLocal ? row / 2 % 2 * block.pitch + pair % 2 * 128 + 4 * lane
                    : 16 * lane + 4 * ((row & 2) + pair % 2);
    }
  };

  static TDNN_DEVICE int row(int run) { return arch::lane() / 4 + 8 * run; }
  static TDNN_DEVICE int column() { return arch::lane() % 4 * 4; }

  template <bool kLocal>
  static TDNN_DEVICE Weights load_weights(Block block) {
    if constexpr (kLocal) return load_matrices<false, false>(block);
    return reinterpret_cast<const Weights*>(block.data)[arch::lane()];
  }
  static TDNN_DEVICE Weights load_copied(Block block) { return load_weights<false>(block); }
  static TDNN_DEVICE Weights load_transposed(Block block) {
    return load_matrices<true, true>(block);
  }

  static TDNN_DEVICE void multiply(Sums& sums, const Tile& tile, const Weights& weights) {
    multiply_outer(sums, swap_middle(tile), weights);
  }

  static TDNN_DEVICE void save(char* to, const Tile& tile) {
    reinterpret_cast<Tile*>(to)[arch::lane()] = tile;
  }
  static TDNN_DEVICE Tile restore(const char* from, bool is_last = false) {
    const Tile* const own = reinterpret_cast<const Tile*>(from) + arch::lane();
    return is_last ? bit_cast<Tile>(__ldcs(reinterpret_cast<const uint4*>(own))) : *own;
  }

  static TDNN_DEVICE unsigned pack_relu(float low, float high) {
    unsigned bits;
    if constexpr (__CUDA_ARCH__ < 800) {  // NaN stays, as in the instructions below
      bits = arch::pack(T{}, low < 0 ? 0 : low, high < 0 ? 0 : high);
    } else if constexpr (T::kDType == DType::float16) {
      asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    }
    return bits;
  }
  // All the bits of each half that is not 0, which is the same in both formats.
  static TDNN_DEVICE unsigned where_nonzero(unsigned pair) {
    unsigned bits;
    asm("set.neu.u32.f16x2 %0, %1, %2;" : "=r"(bits) : "r"(pair), "r"(0));
    return bits;
  }
  static TDNN_DEVICE Tile pack_where(Tile mask, const Sums& sums) {
    TDNN_UNROLL
    for (int i = 0; i < 4; i++)
      mask[i] = arch::pack(T{}, sums[2 * i], sums[2 * i + 1]) & where_nonzero(mask[i]);
    return mask;
  }

  static TDNN_DEVICE void store_local(Block block, int /*part*/, const Tile& tile) {
#if TDNN_HOPPER
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     matrix_row<true>(block)),
                 "r"(tile[0]), "r"(tile[2]), "r"(tile[1]), "r"(tile[3]));
#else
    const unsigned word = unsigned(__cvta_generic_to_shared(block.data)) + 4 * arch::lane();
    TDNN_UNROLL
    for (int i = 0; i < 4; i++) {
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(word + i / 2 * block.pitch + i % 2 * 128),
                   "r"(tile[i]));
    }
#endif
  }
  // One sample's features, all from this lane.
  static TDNN_DEVICE void store_local_row(Block block, int row, const Vec<float, 16>& features) {
    TDNN_UNROLL
    for (int matrix = 0; matrix < 2; matrix++) {
      Tile pairs;
      TDNN_UNROLL
      for (int t = 0; t < 4; t++) {
        pairs[t] = arch::pack(T{}, features[4 * t + 2 * matrix], features[4 * t + 2 * matrix + 1]);
      }
      *reinterpret_cast<Tile*>(block.data + row / 8 * block.pitch + matrix * 128 + row % 8 * 16) =
          pairs;
    }
  }
  static TDNN_DEVICE Tile load_local(Block block) {
    return swap_middle(load_matrices<false, true>(block));
  }

  static TDNN_DEVICE Deltas load_deltas(Block block) { return load_matrices<true, false>(block); }
  static TDNN_DEVICE Inputs load_inputs(Block block) { return load_matrices<true, true>(block); }
  static TDNN_DEVICE Inputs ones() {
    const unsigned pair = arch::pack(T{}, 1, 1);
    return {{pair, pair, pair, pair}};
  }

  static TDNN_DEVICE void multiply_outer(Gradient& c, const Deltas& a, const Inputs& b) {
#define TDNN_MMA(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 4]), "+f"(c[i + 5])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[i]), "r"(b[i + 1]))
    TDNN_UNROLL
    for (int i = 0; i < 4; i += 2) {
      if constexpr (__CUDA_ARCH__ < 800) {
        static_assert(T::kDType == DType::float16);
        TDNN_UNROLL
        for (int k = 0; k < 2; k++) {
          asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
              "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
              : "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 4]), "+f"(c[i + 5])
              : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[i + k]));
        }
      } else if constexpr (T::kDType == DType::float16) {
        TDNN_MMA("f16");
      } else {
        TDNN_MMA("bf16");
      }
    }
#undef TDNN_MMA
  }

  static TDNN_DEVICE void add(Gradient& total, const Gradient& more) {
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) total[i] += more[i];
  }

  // The values leave in the order of their registers, so that none is copied first.
  static TDNN_DEVICE void write_gradient(float* block, const Gradient& gradient, bool adds) {
    constexpr int kWidth = TDNN_HOPPER ? 4 : 1;
    float* const to = block + kWidth * arch::lane();
    TDNN_UNROLL
    for (int i = 0; i < 8; i += kWidth) {
      Vec<float, kWidth> run;
      TDNN_UNROLL
      for (int j = 0; j < kWidth; j++) run[j] = gradient[value_in_register(i + j)];
      adds ? arch::atomic_add(to + i * kLanes, run) : arch::store_vector(to + i * kLanes, run);
    }
  }

 private:
  static TDNN_DEVICE Tile swap_middle(const Tile& v) { return {{v[0], v[2], v[1], v[3]}}; }

  // The address that this lane gives to ldmatrix. kSwap orders the matrices 0, 2, 1, 3.
  template <bool kSwap>
  static TDNN_DEVICE unsigned matrix_row(Block block) {
    const int lane = arch::lane();
    const int row = kSwap ? (lane & 7) + (lane & 8) * 2 + (lane & 16) / 2 : lane;
    return __cvta_generic_to_shared(block.data + (row / 16 * block.pitch + row % 16 * 16));
  }

  template <bool kTranspose, bool kSwap>
  static TDNN_DEVICE Tile load_matrices(Block block) {
    Tile v;
#define TDNN_LDMATRIX(option)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])                             \
               : "r"(matrix_row<kSwap>(block)))
    if constexpr (kTranspose) {
      TDNN_LDMATRIX(".trans");
    } else {
      TDNN_LDMATRIX("");
    }
#undef TDNN_LDMATRIX
    return v;
  }
};

}  // namespace tdnn::kernels
