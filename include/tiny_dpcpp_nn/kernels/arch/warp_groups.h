// Hopper's wgmma, which a warp group of four warps issues together. It reads its right operand
// straight from local memory and covers the whole width at once. Tiles, sums and blocks are those
// of TensorCores.
//
// These products run in the background: after start_row() and start_outer(), call wait() and then
// settle() on the sums before reading them. Call publish() between writing local memory and the
// barrier that hands it to a warp group.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/bulk_copies.h"

namespace tdnn::kernels {

#define TDNN_TILE(d, i)                                                                \
  "+f"((d)(i)[0]), "+f"((d)(i)[1]), "+f"((d)(i)[4]), "+f"((d)(i)[5]), "+f"((d)(i)[2]), \
      "+f"((d)(i)[3]), "+f"((d)(i)[6]), "+f"((d)(i)[7])
#define TDNN_SUMS_16(d) TDNN_TILE(d, 0)
#define TDNN_SUMS_32(d) TDNN_TILE(d, 0), TDNN_TILE(d, 1)
#define TDNN_SUMS_64(d) TDNN_SUMS_32(d), TDNN_TILE(d, 2), TDNN_TILE(d, 3)
#define TDNN_SUMS_128(d) \
  TDNN_SUMS_64(d), TDNN_TILE(d, 4), TDNN_TILE(d, 5), TDNN_TILE(d, 6), TDNN_TILE(d, 7)
#define TDNN_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TDNN_NAMES_32 TDNN_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TDNN_NAMES_64 \
  TDNN_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TDNN_NAMES_128                                                                      \
  TDNN_NAMES_64                                                                             \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TDNN_WGMMA_AS(type, n, adds, operands, ...)                                              \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #n \
               "k16.f32." type "." type " {" TDNN_NAMES_##n "}, " operands ";}"                  \
               : TDNN_SUMS_##n(sums)                                                             \
               : __VA_ARGS__)
#define TDNN_WGMMA(...)                        \
  if constexpr (T::kDType == DType::float16) { \
    TDNN_WGMMA_AS("f16", __VA_ARGS__);         \
  } else {                                     \
    TDNN_WGMMA_AS("bf16", __VA_ARGS__);        \
  }

template <class T>
struct WarpGroups : TensorCores<T> {
  using typename TensorCores<T>::Sums;
  using typename TensorCores<T>::Tile;
  using Barrier = arch::PhaseBarrier;
  static constexpr int kWarps = 4;

  // Call after writing a tile or sums that a product is to read.
  static TDNN_DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;"); }
  static TDNN_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;"); }
  static TDNN_DEVICE void wait() { asm volatile("wgmma.wait_group.sync.aligned 0;"); }
  static TDNN_DEVICE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
  // Keeps the compiler from moving a use of the sums across begin() or wait().
  static TDNN_DEVICE void settle(Sums& sums) {
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) asm volatile("" : "+f"(sums[i]));
  }

  // sums(i) += tile times the i-th of kWidth / 16 blocks, going down from `first` or, if
  // transposed, across. Without `adds`, the sums are overwritten.
  template <int kWidth, bool kTransposed, class SumsAt>
  static TDNN_DEVICE void start_row(SumsAt sums, const Tile& a, Block first, bool adds) {
    const auto b =
        kTransposed ? describe(first, first.pitch, 128) : describe(first, 128, first.pitch);
    if constexpr (kWidth == 16) {
      TDNN_WGMMA(16, "%13", "{%8, %9, %10, %11}, %12, p, 1, 1, %14", "r"(a[0]), "r"(a[2]),
                 "r"(a[1]), "r"(a[3]), "l"(b), "r"(int(adds)), "n"(int(kTransposed)))
    } else if constexpr (kWidth == 32) {
      TDNN_WGMMA(32, "%21", "{%16, %17, %18, %19}, %20, p, 1, 1, %22", "r"(a[0]), "r"(a[2]),
                 "r"(a[1]), "r"(a[3]), "l"(b), "r"(int(adds)), "n"(int(kTransposed)))
    } else if constexpr (kWidth == 64) {
      TDNN_WGMMA(64, "%37", "{%32, %33, %34, %35}, %36, p, 1, 1, %38", "r"(a[0]), "r"(a[2]),
                 "r"(a[1]), "r"(a[3]), "l"(b), "r"(int(adds)), "n"(int(kTransposed)))
    } else {
      TDNN_WGMMA(128, "%69", "{%64, %65, %66, %67}, %68, p, 1, 1, %70", "r"(a[0]), "r"(a[2]),
                 "r"(a[1]), "r"(a[3]), "l"(b), "r"(int(adds)), "n"(int(kTransposed)))
    }
  }

  // multiply_outer() for four blocks of deltas, one for each warp, and kWidth / 16 of
  // inputs.
  template <int kWidth, class SumsAt>
  static TDNN_DEVICE void start_outer(SumsAt sums, Block deltas, Block inputs, bool adds) {
    const auto a = describe(deltas, deltas.pitch, 128), b = describe(inputs, inputs.pitch, 128);
    if constexpr (kWidth == 32) {
      TDNN_WGMMA(32, "%18", "%16, %17, p, 1, 1, 1, 1", "l"(a), "l"(b), "r"(int(adds)))
    } else if constexpr (kWidth == 64) {
      TDNN_WGMMA(64, "%34", "%32, %33, p, 1, 1, 1, 1", "l"(a), "l"(b), "r"(int(adds)))
    } else {
      TDNN_WGMMA(128, "%66", "%64, %65, p, 1, 1, 1, 1", "l"(a), "l"(b), "r"(int(adds)))
    }
  }

 private:
  // The bytes from one 8 x 8 matrix to the next along the sum, and along the result.
  static TDNN_DEVICE unsigned long long describe(Block block, int along_sum, int along_result) {
    const unsigned low = unsigned(__cvta_generic_to_shared(block.data)) / 16 + (along_sum << 12);
    return static_cast<unsigned long long>(along_result / 16) << 32 | low;
  }
};

#undef TDNN_WGMMA
#undef TDNN_WGMMA_AS
#undef TDNN_NAMES_128
#undef TDNN_NAMES_64
#undef TDNN_NAMES_32
#undef TDNN_NAMES_16
#undef TDNN_SUMS_128
#undef TDNN_SUMS_64
#undef TDNN_SUMS_32
#undef TDNN_SUMS_16
#undef TDNN_TILE

}  // namespace tdnn::kernels
