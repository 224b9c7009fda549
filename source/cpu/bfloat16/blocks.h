// One block of a product, of up to 32 x 32 sums, on AMX or with AVX512-BF16.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

constexpr int kBlock = Bfloat16Kernels::kBlock;
constexpr int kSide = 2 * kBlock;
using Halves = VectorOf<kLanes>::Halves;

TDNN_INLINE int whole_blocks(int n) { return (n + kBlock - 1) / kBlock * kBlock; }

TDNN_INLINE Vec repeat_pair(const float* pair) { return Vec(Uints{} + load<unsigned>(pair)); }

// The operand of ldtilecfg.
struct AmxConfig {
  unsigned char palette, reserved[15];
  unsigned short row_bytes[16];
  unsigned char n_rows[16];
};

}  // namespace tdnn::cpu::TDNN_ISA

#ifdef TDNN_ISA_EMULATED
#include "cpu/bfloat16/emulation.h"
#else
#include "cpu/bfloat16/instructions.h"
#endif

namespace tdnn::cpu::TDNN_ISA {

struct Block {
  const float* a;
  Index a_stride;  // from one 16 rows to the next
  const float* b;
  Index b_stride;
  int n_rows, n_pairs, n_columns;
  const float* start;  // the sums to add to, or null
  Index start_stride;
  float* sums;
  Index sums_stride;
};

// Each multiplier calls meanwhile() for each 16 pairs of terms, before it writes any sums.
struct Amx {
  static constexpr int kMaxCheapTerms = 512;

  static void start() {
    alignas(64) static constexpr AmxConfig kConfig{
        1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    AmxRegisters::configure(kConfig);
  }
  static void stop() { AmxRegisters::release(); }

  // Registers 0 to 3 hold the sums, 4 and 5 rows of a, and 6 and 7 columns of b.
  template <class Meanwhile>
  static TDNN_INLINE void multiply(const Block k, Meanwhile meanwhile) {
    AmxRegisters r;
    const bool is_tall = k.n_rows > kBlock, is_wide = k.n_columns > kBlock;
    if (k.start) {
      const float* lower = k.start + kBlock * k.start_stride;
      r.read<0>(k.start, k.start_stride);
      if (is_wide) r.read<1>(k.start + kBlock, k.start_stride);
      if (is_tall) r.read<2>(lower, k.start_stride);
      if (is_tall && is_wide) r.read<3>(lower + kBlock, k.start_stride);
    } else {
      r.zero<0>(), r.zero<1>(), r.zero<2>(), r.zero<3>();
    }
    for (int step = 0; step * kBlock < k.n_pairs; ++step) {
      const float *a = k.a + step * kBlock * kBlock, *b = k.b + step * kBlock * k.b_stride;
      r.read<4>(a, kBlock), r.read<6>(b, k.b_stride);
      r.add_product<0, 4, 6>();
      if (is_wide) r.read<7>(b + kBlock, k.b_stride), r.add_product<1, 4, 7>();
      if (is_tall) r.read<5>(a + k.a_stride, kBlock), r.add_product<2, 5, 6>();
      if (is_tall && is_wide) r.add_product<3, 5, 7>();
      meanwhile();
    }
    float* lower = k.sums + kBlock * k.sums_stride;
    r.write<0>(k.sums, k.sums_stride);
    if (is_wide) r.write<1>(k.sums + kBlock, k.sums_stride);
    if (is_tall) r.write<2>(lower, k.sums_stride);
    if (is_tall && is_wide) r.write<3>(lower + kBlock, k.sums_stride);
  }
};

struct Avx512Bf16 {
  static constexpr int kMaxCheapTerms = 64;

  static void start() {}
  static void stop() {}

  template <class Meanwhile>
  static TDNN_INLINE void multiply(const Block& k, Meanwhile meanwhile) {
    for (int step = 0; step * kBlock < k.n_pairs; ++step) meanwhile();
    for (int row = 0; row < whole_blocks(k.n_rows); row += kRows) {
      k.n_columns > kBlock ? multiply_rows<kSide / kLanes>(k, row)
                           : multiply_rows<kBlock / kLanes>(k, row);
    }
  }

 private:
  static constexpr int kRows = 8;

  template <int Vectors>
  __attribute__((noinline)) static void multiply_rows(const Block& k, int row) {
    Vec sums[kRows][Vectors];
    for_each_sum(sums, [&](Vec& sum, int i, int j) {
      sum = k.start ? load(k.start + (row + i) * k.start_stride + j * kLanes) : Vec{};
    });
    const float* rows = k.a + row / kBlock * k.a_stride + row % kBlock * kBlock;
    for (unsigned pair = 0; pair < unsigned(k.n_pairs); ++pair) {
      const float* a = rows + pair / kBlock * kBlock * kBlock + pair % kBlock;
      const float* b = k.b + pair * k.b_stride;
      for_each_sum(sums, [&](Vec& sum, int i, int j) {
        sum = add_dot_products(sum, load(b + j * kLanes), repeat_pair(a + i * kBlock));
      });
    }
    for_each_sum(sums, [to = k.sums, stride = k.sums_stride, row](Vec& sum, int i, int j) {
      store(to + (row + i) * stride + j * kLanes, sum);
    });
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
