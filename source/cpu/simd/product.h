// The float32 matrix product behind forward, backward and the weights' gradients.
//
// The left factor is read one element at a time, with any strides, so it is used where it lies,
// transposed or not.
#pragma once

#include "cpu/simd/prefetch.h"

namespace tdnn::cpu::TDNN_ISA {

struct ProductSize {
  int n_rows, n_terms, n_columns;
};

// c = a b, for a row-major b and c. Their columns are rounded up to whole vectors.
inline Product product_of(Factor a, const float* b, Index b_stride, float* c, Index c_stride,
                          ProductSize size, PrefetchList& prefetches) {
  Product p{};
  p.a = a;
  p.b = b, p.b_stride = b_stride;
  p.c = c, p.c_stride = c_stride;
  p.n_rows = size.n_rows, p.n_terms = size.n_terms, p.n_columns = whole_vectors(size.n_columns);
  p.n_wanted = size.n_columns;
  p.prefetches = &prefetches;
  return p;
}

template <int Rows, int Vectors>
TDNN_INLINE void start_block(const Product& p, int row, int column, Vec (&sums)[Rows][Vectors]) {
  const auto start_with = [&](auto value) __attribute__((always_inline)) {
    for_each_sum(sums, [&](Vec& sum, Index i, Index j) { sum = value(i, j * kLanes); });
  };
  if (p.resumes) {
    const float* c = p.c + row * p.c_stride + column;
    start_with([&](Index i, Index j) { return load(c + i * p.c_stride + j); });
  } else if (p.row_biases) {
    start_with([&](Index i, Index) { return splat(p.row_biases[row + i]); });
  } else if (p.column_biases) {
    start_with([&](Index, Index j) { return load(p.column_biases + column + j); });
  } else {
    start_with([](Index, Index) { return Vec{}; });
  }
}

template <int Rows, int Vectors, class Value>
TDNN_INLINE void store_block(const Product& p, int row, int column, Vec (&sums)[Rows][Vectors],
                             Value value) {
  const Index stride = p.c_stride, first = row * stride + column;
  for_each_sum(sums, [=, c = p.c](Vec sum, Index i, Index j) {
    const Index at = first + i * stride + j * kLanes;
    store(c + at, value(sum, at));
  });
}

template <int Rows, int Vectors>
TDNN_INLINE void finish_block(const Product& p, int row, int column, Vec (&sums)[Rows][Vectors]) {
  if (p.ahead) {
    TDNN_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TDNN_UNROLL
      for (int j = 0; j < Vectors * kLanes; j += kLineFloats)
        prefetch(p.ahead + (row + i) * p.ahead_stride + column + j);
    }
  }
  switch (p.finish) {
    case Finish::store:
      store_block(p, row, column, sums, [](Vec sum, Index) { return sum; });
      break;
    case Finish::relu:
      store_block(p, row, column, sums, [](Vec sum, Index) { return at_least(sum, 0); });
      break;
    case Finish::gate:
      store_block(p, row, column, sums, [gate = p.factors](Vec sum, Index at) {
        return load(gate + at) <= 0.f ? Vec{} : sum;
      });
      break;
    case Finish::scale:
      store_block(p, row, column, sums,
                  [factors = p.factors](Vec sum, Index at) { return sum * load(factors + at); });
      break;
    case Finish::add:
      store_block(p, row, column, sums,
                  [c = p.c](Vec sum, Index at) { return load(c + at) + sum; });
      break;
  }
}

// Does as many blocks of Rows x Vectors as fit from `row` on, and returns the first row left.
template <int Rows, int Vectors>
__attribute__((noinline)) int multiply_blocks(const Product& p, int row, int column) {
  for (; row + Rows <= p.n_rows; row += Rows) {
    prefetch_some(*p.prefetches);
    Vec sums[Rows][Vectors];
    start_block(p, row, column, sums);
    const float* a = p.a.data + row * p.a.row_stride;
    const float* b = p.b + column;
    int n_left = p.n_terms;
    do {
      Vec b_row[Vectors];
      TDNN_UNROLL
      for (int j = 0; j < Vectors; ++j) b_row[j] = load(b + j * kLanes);
      TDNN_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const Vec factor = splat(a[i * p.a.row_stride]);
        TDNN_UNROLL
        for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * b_row[j];
      }
      a += p.a.column_stride;
      b += p.b_stride;
    } while (--n_left);

    finish_block(p, row, column, sums);
  }
  return row;
}

// For a few columns, such as the samples of a tiny batch, most lanes would idle. Here they hold
// rows, and the terms are added in the same order. One of a's strides is 1. Returns the first row
// left.
template <int N>
__attribute__((noinline)) int multiply_few_columns(const Product& p) {
  int row = 0;
  for (; row + kLanes <= p.n_rows; row += kLanes) {
    Vec block[kLanes][1], v[kLanes], sums[N];
    start_block(p, row, 0, block);
    for_each_sum(block, [&](Vec sum, int i, int) { v[i] = sum; });
    transpose_vectors(v);
    TDNN_UNROLL
    for (int j = 0; j < N; ++j) sums[j] = v[j];
    const auto add_term = [&](Vec factors, const float* b) __attribute__((always_inline)) {
      TDNN_UNROLL
      for (int j = 0; j < N; ++j) sums[j] += factors * splat(b[j]);
    };
    const float* a = p.a.data + row * p.a.row_stride;
    int k = 0;
    for (; p.a.row_stride != 1 && k + kLanes <= p.n_terms; k += kLanes) {
      TDNN_UNROLL
      for (int i = 0; i < kLanes; ++i) v[i] = load(a + i * p.a.row_stride + k);
      transpose_vectors(v);
      const float* b = p.b + k * p.b_stride;
      TDNN_UNROLL
      for (int i = 0; i < kLanes; ++i, b += p.b_stride) add_term(v[i], b);
    }
    for (; k < p.n_terms; ++k) {
      const float* column = a + k * p.a.column_stride;
      float gathered[kLanes];
      for (int i = 0; p.a.row_stride != 1 && i < kLanes; ++i)
        gathered[i] = column[i * p.a.row_stride];
      add_term(load(p.a.row_stride == 1 ? column : gathered), p.b + k * p.b_stride);
    }
    TDNN_UNROLL
    for (int j = 0; j < kLanes; ++j) v[j] = j < N ? sums[j] : Vec{};
    transpose_vectors(v);
    for_each_sum(block, [&](Vec& sum, int i, int) { sum = v[i]; });
    finish_block(p, row, 0, block);
  }
  return row;
}

template <int Vectors = kBlockVectors>
void multiply(const Product& p, int column = 0) {
  // A narrow block needs more rows to hide the latency of its sums.
  constexpr int kRows = Vectors == kBlockVectors ? kBlockRows : 8;
  for (; column + Vectors * kLanes <= p.n_columns; column += Vectors * kLanes) {
    int row = 0;
    if (Vectors == 1 && p.n_terms >= 2 * kLanes && p.n_wanted <= kLanes / 2) {
      row = p.n_wanted <= 2 ? multiply_few_columns<2>(p) : multiply_few_columns<kLanes / 2>(p);
    }
    row = multiply_blocks<kRows, Vectors>(p, row, column);
    if (p.n_rows - row >= 4) row = multiply_blocks<4, Vectors>(p, row, column);
    if (p.n_rows - row == 3) row = multiply_blocks<3, Vectors>(p, row, column);
    if (p.n_rows - row >= 2) row = multiply_blocks<2, Vectors>(p, row, column);
    if (p.n_rows - row >= 1) multiply_blocks<1, Vectors>(p, row, column);
  }
  if constexpr (Vectors > 1) {
    if (column < p.n_columns) multiply<Vectors / 2>(p, column);
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
