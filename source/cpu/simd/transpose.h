// Transposes between row-major matrices, of float32 or bfloat16, and lines of floats.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

// Alternates the lanes of a and b, from the lower or upper half of each group of lanes.
template <int Half, int Group>
struct Zip {
  static constexpr int source(int i, int n) {
    return i / Group * Group + Half * Group / 2 + i % Group / 2 + i % 2 * n;
  }
};

// The even or odd lanes of a, and then of b.
template <int Odd>
struct Unzip {
  static constexpr int source(int i, int) { return 2 * i + Odd; }
};

// Alternates the even or odd runs of Run lanes of a and b.
template <int Odd, int Run>
struct Exchange {
  static constexpr int source(int i, int n) {
    return i / Run % 2 * n + (i / Run / 2 * 2 + Odd) * Run + i % Run;
  }
};

template <int Distance, class Low, class High, class V, int N>
TDNN_INLINE void shuffle_pairs(V (&v)[N]) {
  TDNN_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i & Distance) continue;
    const V a = v[i], b = v[i + Distance];
    v[i] = shuffle<Low>(a, b);
    v[i + Distance] = shuffle<High>(a, b);
  }
}

template <class V, int N>
TDNN_INLINE void transpose_vectors(V (&v)[N]) {
  shuffle_pairs<2, Zip<0, 4>, Zip<1, 4>>(v);
  shuffle_pairs<1, Zip<0, 4>, Zip<1, 4>>(v);
  if constexpr (N > 4) shuffle_pairs<4, Exchange<0, 4>, Exchange<1, 4>>(v);
  if constexpr (N > 8) shuffle_pairs<8, Exchange<0, 8>, Exchange<1, 8>>(v);
}

// Transposes a matrix in squares of N x N lanes, each lane `Step` columns wide. The last square of
// a row or column overlaps the one before it. read(row, column, k) gives vector k of a square, and
// write(row, column, k, vector) takes that of its transpose.
template <int N, int Step, class Read, class Write>
TDNN_INLINE void for_each_square(int n_rows, int n_columns, Read read, Write write) {
  for (int i = 0; i < n_rows; i += N) {
    for (int j = 0; j < n_columns; j += Step * N) {
      const Index row = min(i, n_rows - N), column = min(j, n_columns - Step * N);
      typename VectorOf<N>::Floats v[N];
      TDNN_UNROLL
      for (int k = 0; k < N; ++k) v[k] = read(row, column, k);
      transpose_vectors(v);
      TDNN_UNROLL
      for (int k = 0; k < N; ++k) write(row, column, k, v[k]);
    }
  }
}

template <int N>
void transpose_squares(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                       int n_columns) {
  using V = typename VectorOf<N>::Floats;
  for_each_square<N, 1>(
      n_rows, n_columns,
      [=](Index row, Index column, int k) {
        return load<V>(from + row * from_stride + column + k * from_stride);
      },
      [=](Index row, Index column, int k, V v) {
        store(to + column * to_stride + row + k * to_stride, v);
      });
}

// Transposes the matrix that 1 to 3 vectors hold, whose rows have `Columns` elements. This is the
// first or the second of the two shuffles that give vector K of the result.
template <int Vectors, int Columns, int K, bool IsSecond>
struct Reorder {
  static constexpr int source(int i, int n) {
    const int n_rows = Vectors * n / Columns, element = K * n + i;
    const int from = element % n_rows * Columns + element / n_rows;
    return from < 2 * n ? (IsSecond ? i : from) : (IsSecond ? from - n : 0);
  }
};

template <int Columns, int Vectors, int K = 0>
TDNN_INLINE void store_reordered(const Vec (&v)[Vectors], float* to, Index to_stride) {
  const Vec most = shuffle<Reorder<Vectors, Columns, K, false>>(v[0], v[1 % Vectors]);
  store(to + K * to_stride, shuffle<Reorder<Vectors, Columns, K, true>>(most, v[Vectors - 1]));
  if constexpr (K + 1 < Vectors) store_reordered<Columns, Vectors, K + 1>(v, to, to_stride);
}

// Between N lines and rows of N elements with no gaps, such as points or colours.
template <int N, bool ToLines>
void transpose_narrow(const float* from, float* to, Index pitch, int n_rows) {
  for (int i = 0; i < n_rows; i += kLanes) {
    const int row = min(i, n_rows - kLanes);
    Vec v[N];
    TDNN_UNROLL
    for (int k = 0; k < N; ++k)
      v[k] = load(from + (ToLines ? row * N + k * kLanes : row + k * pitch));
    store_reordered<ToLines ? N : kLanes>(v, to + (ToLines ? row : row * N),
                                          ToLines ? pitch : kLanes);
  }
}

template <bool ToLines>
TDNN_INLINE void transpose_narrow(int n, const float* from, float* to, Index pitch, int n_rows) {
  if (n == 1) transpose_narrow<1, ToLines>(from, to, pitch, n_rows);
  if (n == 2) transpose_narrow<2, ToLines>(from, to, pitch, n_rows);
  if (n == 3) transpose_narrow<3, ToLines>(from, to, pitch, n_rows);
}

inline void transpose(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                      int n_columns) {
  const int side = min(n_rows, n_columns);
  if (side >= kLanes) {
    transpose_squares<kLanes>(from, from_stride, to, to_stride, n_rows, n_columns);
  } else if (side >= 4) {
    transpose_squares<4>(from, from_stride, to, to_stride, n_rows, n_columns);
  } else if (n_rows >= kLanes && from_stride == n_columns) {
    transpose_narrow<true>(n_columns, from, to, to_stride, n_rows);
  } else if (n_columns >= kLanes && to_stride == n_rows) {
    transpose_narrow<false>(n_rows, from, to, from_stride, n_columns);
  } else if (n_rows > n_columns) {
    for (int j = 0; j < n_columns; ++j) {
      for (int i = 0; i < n_rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
    }
  } else {
    for (int i = 0; i < n_rows; ++i) {
      for (int j = 0; j < n_columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

// Adjacent bfloat16 are transposed together, as one lane. This one of them is its low half.
using Bfloat16 = short;
constexpr int kLowHalf = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

template <int N = kLanes>
void rows_to_lines(const Bfloat16* rows, Index stride, Lines to, int n_rows, int n_columns) {
  if constexpr (N < 4) {
    for (int j = 0; j < n_columns; ++j) {
      for (int i = 0; i < n_rows; ++i) {
        const unsigned bits = unsigned(rows[i * stride + j]) << 16;
        to.data[j * to.pitch + i] = load<float>(&bits);
      }
    }
  } else if (n_rows < N || n_columns < 2 * N) {
    rows_to_lines<N / 2>(rows, stride, to, n_rows, n_columns);
  } else {
    using V = typename VectorOf<N>::Floats;
    for_each_square<N, 2>(
        n_rows, n_columns,
        [=](Index row, Index column, int k) { return load<V>(rows + (row + k) * stride + column); },
        [=](Index row, Index column, int k, V pairs) {
          float* first = to.data + (column + 2 * k) * to.pitch + row;
          store(first + kLowHalf * to.pitch, even_of_pairs(pairs));
          store(first + !kLowHalf * to.pitch, odd_of_pairs(pairs));
        });
  }
}

// The lines hold whole vectors.
template <int N = kLanes>
void lines_to_rows(Lines from, Bfloat16* rows, Index stride, int n_rows, int n_columns) {
  if constexpr (N < 4) {
    for (int j = 0; j < n_columns; ++j) {
      for (int first = 0; first < n_rows; first += kLanes) {
        unsigned rounded[kLanes];
        store(rounded, round_to_bfloat16(load(from.data + j * from.pitch + first)) >> 16);
        for (int i = 0; i < min(kLanes, n_rows - first); ++i)
          rows[(first + i) * stride + j] = Bfloat16(rounded[i]);
      }
    }
  } else if (n_rows < N || n_columns < 2 * N) {
    lines_to_rows<N / 2>(from, rows, stride, n_rows, n_columns);
  } else {
    using V = typename VectorOf<N>::Floats;
    using Halves = typename VectorOf<N>::Halves;
    for_each_square<N, 2>(
        n_rows, n_columns,
        [=](Index row, Index column, int k) {
          const float* first = from.data + (column + 2 * k) * from.pitch + row;
          return V(round_to_bfloat16(load<V>(first + kLowHalf * from.pitch)) >> 16 |
                   round_to_bfloat16(load<V>(first + !kLowHalf * from.pitch)));
        },
        [=](Index row, Index column, int k, V v) {
          store(rows + (row + k) * stride + column, Halves(v));
        });
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
