// The instructions of AVX512-BF16 and AMX that the kernels use. emulation.h has the same names.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

// Rounds the lanes of a and then of b to bfloat16, and joins each with its neighbour.
TDNN_INLINE Vec pair_neighbours(Vec a, Vec b) { return Vec(_mm512_cvtne2ps_pbh(b, a)); }

// Rounds both to bfloat16, and joins them lane by lane.
TDNN_INLINE Vec make_pairs(Vec even, Vec odd) {
  constexpr Halves kAlternate{0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                              8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  const auto halves = __m512i(pair_neighbours(even, odd));
  return Vec(_mm512_permutexvar_epi16(__m512i(kAlternate), halves));
}

// Adds both products of each lane's pairs.
TDNN_INLINE Vec add_dot_products(Vec sums, Vec a, Vec b) {
  return _mm512_dpbf16_ps(sums, __m512bh(a), __m512bh(b));
}

// AMX's eight registers. These are in assembly, since GCC 12's intrinsics do not tell the compiler
// that they read and write memory.
struct AmxRegisters {
  static void configure(const AmxConfig& config) { __asm__ volatile("ldtilecfg %0" ::"m"(config)); }
  // Spares the system from saving them, and lets the core sleep deeply.
  static void release() { __asm__ volatile("tilerelease"); }

  template <int R>
  TDNN_INLINE void zero() {
    __asm__ volatile("tilezero %%tmm%c0" ::"i"(R));
  }
  template <int R>
  TDNN_INLINE void read(const float* from, Index stride) {
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(R) : "memory");
  }
  template <int R>
  TDNN_INLINE void write(float* to, Index stride) {
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(stride), "i"(R) : "memory");
  }
  template <int C, int A, int B>
  TDNN_INLINE void add_product() {
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
