// The product of product.h for a left factor that has been through a ReLU, and so is about half
// zeros. It skips those and adds the other terms in the same order, so the sums are the same
// wherever b is finite.
#pragma once

#include "cpu/simd/product.h"

namespace tdnn::cpu::TDNN_ISA {

// One bit for each of up to kMaskTerms terms of a row, set unless that element of `a` is 0.
using Mask = unsigned long long;
constexpr int kMaskTerms = 64;

// Every multiplication loads its own operand, which a narrower result does not make up for.
constexpr int kMinSparseVectors = 4;
constexpr int kMaxSparseVectors = 8;

// For a factor whose rows are contiguous. It has whole vectors of terms.
inline void mask_along_rows(const Product& p, Mask* masks) {
  for (int row = 0; row < p.n_rows; ++row) {
    const float* a = p.a.data + row * p.a.row_stride;
    Mask mask = 0;
    TDNN_UNROLL
    for (int k = 0; k < kMaskTerms; k += kLanes) {
      if (k < p.n_terms) mask |= Mask(nonzero_bits(load(a + k))) << k;
    }
    masks[row] = mask;
  }
}

// For a factor whose columns are contiguous. It has whole vectors of rows.
inline void mask_along_columns(const Product& p, Mask* masks) {
  for (int row = 0; row < p.n_rows; row += kLanes) {
    Uints halves[2];
    for (int half = 0; half < 2; ++half) {
      Uints bits{}, bit = bits + 1;
      for (int k = 32 * half; k < min(32 * half + 32, p.n_terms); ++k, bit += bit) {
        bits = load(p.a.data + row + k * p.a.column_stride) != 0.f ? bits | bit : bits;
      }
      halves[half] = bits;
    }
    for (int i = 0; i < kLanes; ++i) masks[row + i] = Mask(halves[1][i]) << 32 | halves[0][i];
  }
}

inline bool is_mostly_set(const Product& p, const Mask* masks) {
  int n_set = 0;
  for (int row = 0; row < p.n_rows; ++row) n_set += __builtin_popcountll(masks[row]);
  return 4 * n_set > 3 * p.n_rows * p.n_terms;
}

// Some columns of the result, whose part of b stays in the first-level cache. Returns the first row
// left.
template <int Rows, int Vectors, bool Contiguous>
__attribute__((noinline)) int multiply_panel(const Product& p, const Mask* masks, int row,
                                             int column) {
  const char* const b = reinterpret_cast<const char*>(p.b + column);
  const Index a_stride = Contiguous ? 1 : p.a.column_stride, b_bytes = p.b_stride * sizeof(float);
  for (; row + Rows <= p.n_rows; row += Rows) {
    if (row % 4 == 0) prefetch_some(*p.prefetches);
    Vec sums[Rows][Vectors];
    Mask left[Rows];
    const float* a[Rows];
    TDNN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const float* start = p.resumes ? p.c + (row + i) * p.c_stride : p.column_biases;
      TDNN_UNROLL
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = start ? load(start + column + j * kLanes) : Vec{};
      left[i] = masks[row + i];
      a[i] = opaque(p.a.data + (row + i) * p.a.row_stride);
    }
    const auto add_term = [&](int i) __attribute__((always_inline)) {
      const Index k = unsigned(__builtin_ctzll(left[i]));
      left[i] &= left[i] - 1;
      const Vec factor = splat(a[i][k * a_stride]);
      const char* b_row = opaque(b + k * b_bytes);
      TDNN_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * load(b_row + j * sizeof(Vec));
    };
    if constexpr (Rows == 2) {
      while (left[0] && left[1]) add_term(0), add_term(1);
      while (left[1]) add_term(1);
    }
    while (left[0]) add_term(0);
    finish_block(p, row, column, sums);
  }
  return row;
}

template <bool Contiguous, int Vectors = kMaxSparseVectors>
void multiply_masked(const Product& p, const Mask* masks, int column = 0) {
  // A narrow panel needs two rows to hide the latency of its sums.
  constexpr int kRows = 2 * Vectors <= kMaxSparseVectors ? 2 : 1;
  for (; column + Vectors * kLanes <= p.n_columns; column += Vectors * kLanes) {
    const int row = multiply_panel<kRows, Vectors, Contiguous>(p, masks, 0, column);
    if (row < p.n_rows) multiply_panel<1, Vectors, Contiguous>(p, masks, row, column);
  }
  if constexpr (Vectors > 1) {
    if (column < p.n_columns) multiply_masked<Contiguous, Vectors - 1>(p, masks, column);
  }
}

// One of a's strides is 1. It has no row biases, and at most kMaskTerms terms if it adds to c.
// If b is `streamed` from beyond the cache, each run of its terms fetches the next.
inline void multiply_sparse(const Product& p, bool streamed = false) {
  if (p.n_columns < kMinSparseVectors * kLanes) return multiply(p);
  Mask masks[kMaxWidth];
  for (int first = 0; first < p.n_terms; first += kMaskTerms) {
    Product part = p;
    part.a.data += first * p.a.column_stride;
    part.b += first * p.b_stride;
    part.n_terms = min(kMaskTerms, p.n_terms - first);
    if (first + kMaskTerms < p.n_terms) part.finish = Finish::store;
    if (streamed) part.ahead = part.b + kMaskTerms * p.b_stride, part.ahead_stride = p.b_stride;
    if (first > 0) part.resumes = true;
    const bool is_contiguous = p.a.column_stride == 1;
    is_contiguous ? mask_along_rows(part, masks) : mask_along_columns(part, masks);
    if (first == 0 && is_mostly_set(part, masks)) return multiply(p);
    is_contiguous ? multiply_masked<true>(part, masks) : multiply_masked<false>(part, masks);
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
