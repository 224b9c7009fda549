// Vectors of floats and integers. All that differs by instruction set is in this file.
#pragma once

#include <utility>  // std::integer_sequence, which has no code

#include "cpu/kernels.h"

#if defined(TDNN_ISA_AVX512) || defined(TDNN_ISA_BFLOAT16)
#define TDNN_HAS_AVX512
#endif

#if defined(TDNN_HAS_AVX512) || defined(TDNN_ISA_AVX2)
#include <immintrin.h>
#elif defined(TDNN_ISA_NEON)
#include <arm_neon.h>
#endif

#define TDNN_INLINE inline __attribute__((always_inline))
#define TDNN_UNROLL _Pragma("GCC unroll 16")

namespace tdnn::cpu::TDNN_ISA {

// A matrix product keeps kBlockRows x kBlockVectors sums in registers.
#if defined(TDNN_HAS_AVX512)
constexpr int kLanes = 16, kBlockRows = 6, kBlockVectors = 4;
#elif defined(TDNN_ISA_AVX2)
constexpr int kLanes = 8, kBlockRows = 6, kBlockVectors = 2;
#elif defined(TDNN_ISA_NEON)
constexpr int kLanes = 4, kBlockRows = 6, kBlockVectors = 4;
#else
constexpr int kLanes = 4, kBlockRows = 4, kBlockVectors = 2;
#endif

template <int N>
struct VectorOf {
  typedef float Floats __attribute__((vector_size(4 * N)));
  typedef int Ints __attribute__((vector_size(4 * N)));
  typedef unsigned Uints __attribute__((vector_size(4 * N)));
  typedef short Halves __attribute__((vector_size(4 * N)));  // two for each lane
};

using Vec = VectorOf<kLanes>::Floats;
using Ints = VectorOf<kLanes>::Ints;  // also the result of a comparison
using Uints = VectorOf<kLanes>::Uints;

template <class V = Vec>
TDNN_INLINE V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

// Copying by type, not by bytes, tells the compiler that no pointer or size is overwritten.
template <class T, class V>
TDNN_INLINE void store(T* to, V v) {
  typedef T Unaligned __attribute__((vector_size(sizeof(V)), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

TDNN_INLINE void add_to(float* total, Vec term) { store(total, load(total) + term); }

// Calls visit(sum, row, vector) for a block of sums, unrolled so that they stay in registers.
template <int Rows, int Vectors, class Visit>
TDNN_INLINE void for_each_sum(Vec (&sums)[Rows][Vectors], Visit visit) {
  TDNN_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TDNN_UNROLL
    for (int j = 0; j < Vectors; ++j) visit(sums[i][j], i, j);
  }
}

// The nearest bfloat16, in the high half of each lane. Ties go to the even one, and a NaN stays.
template <class V, class Bits = typename VectorOf<sizeof(V) / 4>::Uints>
TDNN_INLINE Bits round_to_bfloat16(V x) {
  const Bits bits = Bits(x);
  return (x == x ? bits + 0x7fffu + (bits >> 16 & 1u) : bits | 0x400000u) & 0xffff0000u;
}

// The low and the high bfloat16 of each lane.
template <class V, class Bits = typename VectorOf<sizeof(V) / 4>::Uints>
TDNN_INLINE V even_of_pairs(V pairs) {
  return V(Bits(pairs) << 16);
}
template <class V, class Bits = typename VectorOf<sizeof(V) / 4>::Uints>
TDNN_INLINE V odd_of_pairs(V pairs) {
  return V(Bits(pairs) & 0xffff0000u);
}

// Keeps an address in one register. The compiler would redo its sum in each instruction that uses
// it.
template <class T>
TDNN_INLINE T* opaque(T* address) {
  __asm__("" : "+r"(address));
  return address;
}

constexpr int kLineFloats = 16;

// Into the second-level cache, which can have far more misses under way than the first.
TDNN_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

TDNN_INLINE Vec splat(float x) { return x - Vec{}; }
TDNN_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }
// Only for values that an int holds.
TDNN_INLINE Ints to_ints(Vec x) { return __builtin_convertvector(x, Ints); }
TDNN_INLINE Vec abs(Vec x) { return Vec(Uints(x) & 0x7fffffffu); }
// A NaN in x stays. Given a constant, GCC would compare and blend.
#if defined(TDNN_HAS_AVX512)
TDNN_INLINE Vec at_least(Vec x, float low) { return _mm512_maskz_max_ps(0xffff, splat(low), x); }
TDNN_INLINE Vec at_most(Vec x, float high) { return _mm512_maskz_min_ps(0xffff, splat(high), x); }
#elif defined(TDNN_ISA_AVX2)
TDNN_INLINE Vec at_least(Vec x, float low) { return _mm256_max_ps(splat(low), x); }
TDNN_INLINE Vec at_most(Vec x, float high) { return _mm256_min_ps(splat(high), x); }
#else
TDNN_INLINE Vec at_least(Vec x, float low) { return splat(low) > x ? splat(low) : x; }
TDNN_INLINE Vec at_most(Vec x, float high) { return splat(high) < x ? splat(high) : x; }
#endif

template <class T>
TDNN_INLINE T min(T a, T b) {
  return a < b ? a : b;
}

TDNN_INLINE Ints lane_numbers() {
  static constexpr int kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

template <class Pattern, class V, int... I>
TDNN_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int kN = sizeof...(I);
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(I, kN)...);
#else
  constexpr typename VectorOf<kN>::Ints kSources{Pattern::source(I, kN)...};
  return __builtin_shuffle(a, b, kSources);
#endif
}

// Lane i of n is lane Pattern::source(i, n) of a followed by b.
template <class Pattern, class V>
TDNN_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(float)>{});
}

// The first n lanes, and zeros. It reads no further.
TDNN_INLINE Vec load_first(const float* from, int n) {
#if defined(TDNN_HAS_AVX512)
  return _mm512_maskz_loadu_ps((1 << n) - 1, from);
#else
  Vec part{};
  __builtin_memcpy(&part, from, n * sizeof(float));
  return part;
#endif
}

// fused_multiply_add rounds once. Elsewhere, a * b + c may round once or twice.
// nonzero_bits has bit i set unless lane i is 0.
#if defined(TDNN_HAS_AVX512)

// The unmasked forms of these draw a false warning from GCC 12.
TDNN_INLINE Vec floor(Vec x) { return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_FLOOR); }
TDNN_INLINE Vec sqrt(Vec x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
TDNN_INLINE Vec fused_multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
TDNN_INLINE bool any(Ints mask) { return _mm512_movepi32_mask(__m512i(mask)); }
TDNN_INLINE unsigned nonzero_bits(Vec x) { return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ); }

#elif defined(TDNN_ISA_AVX2)

TDNN_INLINE Vec floor(Vec x) { return _mm256_floor_ps(x); }
TDNN_INLINE Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }
TDNN_INLINE Vec fused_multiply_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
TDNN_INLINE bool any(Ints mask) { return _mm256_movemask_ps(Vec(mask)); }
TDNN_INLINE unsigned nonzero_bits(Vec x) { return _mm256_movemask_ps(Vec(x != 0.f)); }

#elif defined(TDNN_ISA_NEON)

TDNN_INLINE Vec floor(Vec x) { return vrndmq_f32(x); }
TDNN_INLINE Vec sqrt(Vec x) { return vsqrtq_f32(x); }
TDNN_INLINE Vec fused_multiply_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
TDNN_INLINE bool any(Ints mask) { return vmaxvq_u32(uint32x4_t(mask)); }
TDNN_INLINE unsigned nonzero_bits(Vec x) { return vaddvq_s32((x != 0.f) & Ints{1, 2, 4, 8}); }

#else

TDNN_INLINE Vec floor(Vec x) {
  const Ints fractional = abs(x) < 0x1p23f;
  const Vec truncated = to_floats(to_ints(fractional ? x : Vec{}));
  return fractional ? (truncated > x ? truncated - 1.f : truncated) : x;
}

TDNN_INLINE Vec sqrt(Vec x) {
  TDNN_UNROLL
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// A double holds the product exactly. libm's fmaf is very slow on a processor that lacks it.
TDNN_INLINE Vec fused_multiply_add(Vec a, Vec b, Vec c) {
  TDNN_UNROLL
  for (int i = 0; i < kLanes; ++i) c[i] = float(double(a[i]) * b[i] + c[i]);
  return c;
}

TDNN_INLINE bool any(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

TDNN_INLINE unsigned nonzero_bits(Vec x) {
  const Ints bits = (x != 0.f) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

#endif

}  // namespace tdnn::cpu::TDNN_ISA
