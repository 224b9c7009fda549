// The instructions of instructions.h in plain C++, so that any processor can test the kernels.
#pragma once

#include "cpu/simd/transpose.h"

namespace tdnn::cpu::TDNN_ISA {

inline Vec make_pairs(Vec even, Vec odd) {
  return Vec(round_to_bfloat16(even) >> 16 | round_to_bfloat16(odd));
}

inline Vec pair_neighbours(Vec a, Vec b) {
  return make_pairs(shuffle<Unzip<0>>(a, b), shuffle<Unzip<1>>(a, b));
}

inline Vec add_dot_products(Vec sums, Vec a, Vec b) {
  return sums + odd_of_pairs(a) * odd_of_pairs(b) + even_of_pairs(a) * even_of_pairs(b);
}

// As on the processor, a thread that has not configured them traps.
class AmxRegisters {
 public:
  static void configure(const AmxConfig& config) { config_ = &config; }
  static void release() { config_ = nullptr; }

  template <int R>
  void zero() {
    __builtin_memset(rows_[R], 0, n_rows(R) * sizeof(Row));
  }
  template <int R>
  void read(const float* from, Index stride) {
    for (int i = 0; i < n_rows(R); ++i)
      __builtin_memcpy(rows_[R][i], from + i * stride, sizeof(Row));
  }
  template <int R>
  void write(float* to, Index stride) {
    for (int i = 0; i < n_rows(R); ++i) __builtin_memcpy(to + i * stride, rows_[R][i], sizeof(Row));
  }
  template <int C, int A, int B>
  void add_product() {
    add_product(C, A, B);
  }

 private:
  using Row = float[kBlock];

  static int n_rows(int r) {
    if (!config_ || config_->palette != 1 || config_->row_bytes[r] != sizeof(Row)) __builtin_trap();
    return config_->n_rows[r];
  }

  __attribute__((noinline)) void add_product(int c, int a, int b) {
    for (int i = 0, n_terms = n_rows(b); i < n_rows(c); ++i) {
      for (int j = 0; j < kBlock; j += kLanes) {
        Vec sums = load(rows_[c][i] + j);
        for (int k = 0; k < n_terms; ++k)
          sums = add_dot_products(sums, repeat_pair(rows_[a][i] + k), load(rows_[b][k] + j));
        store(rows_[c][i] + j, sums);
      }
    }
  }

  static inline thread_local const AmxConfig* config_;
  Row rows_[8][kBlock];
};

}  // namespace tdnn::cpu::TDNN_ISA
