// Rounds the factors of a product to bfloat16, in the layouts that cpu/product.h describes.
#pragma once

#include "cpu/bfloat16/blocks.h"
#include "cpu/simd/transpose.h"

namespace tdnn::cpu::TDNN_ISA {

// Where a pair lies in a left factor that has n_pairs in each row.
TDNN_INLINE Index left_offset(unsigned row, unsigned pair, int n_pairs) {
  return Index(row / kBlock * kBlock) * n_pairs + (pair / kBlock * kBlock + row % kBlock) * kBlock +
         pair % kBlock;
}

// A row-major matrix, which is 0 beyond its edges.
struct PaddedMatrix {
  const float* data;
  Index stride;
  int n_rows, n_columns;

  TDNN_INLINE Vec read(int row, int column) const {
    if (row >= n_rows || column >= n_columns) return Vec{};
    const float* source = data + row * stride + column;
    return column + kLanes <= n_columns ? load(source) : load_first(source, n_columns - column);
  }
  TDNN_INLINE Vec read_pairs(int row, int pair) const {
    return pair_neighbours(read(row, 2 * pair), read(row, 2 * pair + kLanes));
  }
};

inline void pack_left(const float* from, Index stride, int n_rows, int n_columns, float* packed,
                      float* transposed) {
  const PaddedMatrix matrix{from, stride, n_rows, n_columns};
  const int n_pairs = padded_pairs(n_columns), n_row_pairs = padded_pairs(n_rows);
  // A few rows at a time, so that the transpose finds them in the cache.
  for (int first = 0; first < 2 * n_row_pairs; first += 2 * kLanes) {
    for (int row = first; row < min(first + 2 * kLanes, whole_blocks(n_rows)); ++row) {
      for (int pair = 0; pair < n_pairs; pair += kLanes) {
        store(packed + left_offset(row, pair, n_pairs), matrix.read_pairs(row, pair));
      }
    }
    for (int column = 0; transposed && column < whole_blocks(n_columns); column += kLanes) {
      float* square = transposed + left_offset(column, first / 2, n_row_pairs);
      for (int k = 0; k < kLanes; ++k) {
        const int row = first + 2 * k;
        store(square + k * kBlock,
              make_pairs(matrix.read(row, column), matrix.read(row + 1, column)));
      }
      transpose_squares<kLanes>(square, kBlock, square, kBlock, kLanes, kLanes);
    }
  }
}

inline void pack_right(const float* from, Index from_stride, float* to, Index to_stride,
                       int n_terms, int n_columns) {
  for (int term = 0; term < 2 * padded_pairs(n_terms); term += 2, to += to_stride) {
    const auto write = [&](auto pairs) {
      for (int at = 0; at < n_columns; at += kLanes) store(to + at, pairs(term * from_stride + at));
    };
    if (term + 1 < n_terms) {
      write([=](Index at) { return make_pairs(load(from + at), load(from + from_stride + at)); });
    } else if (term < n_terms) {
      write([=](Index at) { return make_pairs(load(from + at), Vec{}); });
    } else {
      write([](Index) { return Vec{}; });
    }
  }
}

inline void pack_rows(const float* from, Index from_stride, float* to, Index to_stride, int n_terms,
                      int n_columns) {
  const PaddedMatrix matrix{from, from_stride, n_columns, n_terms};
  for_each_square<kLanes, 1>(
      whole_blocks(n_columns), padded_pairs(n_terms),
      [=](Index row, Index pair, int k)
          __attribute__((always_inline)) { return matrix.read_pairs(int(row) + k, int(pair)); },
      [=](Index row, Index pair, int k, Vec v) { store(to + (pair + k) * to_stride + row, v); });
}

// A weight's gradient sums over the columns of right factors, so it needs pairs of columns. Any
// order serves, so this pairs two neighbouring vectors of columns lane by lane.
class ColumnPairs {
 public:
  ColumnPairs(int first_column, int n_columns)
      : first_(first_column < n_columns ? first_column : 0),
        second_(first_column + kLanes < n_columns ? first_column + kLanes : 0),
        in_use_(Uints(lane_numbers() < n_columns - first_column) >> 16 |
                Uints(lane_numbers() < n_columns - first_column - kLanes) << 16) {}

  // From a row of a right factor to the pairs of its two terms.
  TDNN_INLINE void split(const float* row, Vec& even, Vec& odd) const {
    const Uints a = load<Uints>(row + first_), b = load<Uints>(row + second_);
    even = Vec(((a & 0xffffu) | b << 16) & in_use_);
    odd = Vec((a >> 16 | (b & 0xffff0000u)) & in_use_);
  }

 private:
  int first_, second_;
  Uints in_use_;
};

// From a right factor of n_rows terms and n_terms columns to a left one.
inline void repack_left(const float* from, Index stride, int n_rows, int n_terms, float* to) {
  const int n_pairs = padded_pairs(n_terms);
  for (int row = 0; row < n_rows; row += kBlock) {
    for (int pair = 0; pair < n_pairs; pair += kLanes) {
      const ColumnPairs columns(2 * pair, n_terms);
      float* block = to + left_offset(row, pair, n_pairs);
      TDNN_UNROLL
      for (int k = 0; k < kBlock; k += 2) {
        Vec even, odd;
        columns.split(from + (row / 2 + k / 2) * stride, even, odd);
        store(block + k * kBlock, even);
        store(block + (k + 1) * kBlock, odd);
      }
    }
  }
}

// From a right factor of n_columns terms and n_terms columns to its transpose.
inline void repack_right(const float* from, Index from_stride, int n_columns, int n_terms,
                         float* to, Index to_stride) {
  for (int column = 0; column < n_columns; column += kLanes) {
    for (int pair = 0; pair < padded_pairs(n_terms); pair += kLanes) {
      const ColumnPairs columns(2 * pair, n_terms);
      Vec v[kLanes];
      TDNN_UNROLL
      for (int k = 0; k < kLanes; k += 2)
        columns.split(from + (column / 2 + k / 2) * from_stride, v[k], v[k + 1]);
      transpose_vectors(v);
      TDNN_UNROLL
      for (int k = 0; k < kLanes; ++k) store(to + (pair + k) * to_stride + column, v[k]);
    }
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
