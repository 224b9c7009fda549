// Tiles, and their way from and to the caller's row-major matrices.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

// The lanes of a line that hold `n_rows` samples, in whole vectors.
TDNN_INLINE int whole_vectors(int n_rows) { return (n_rows + kLanes - 1) / kLanes * kLanes; }

TDNN_INLINE int rows_in_tile(Index row, Index end) { return int(min<Index>(kTileRows, end - row)); }

// Calls visit(first row, number of rows) for each tile.
template <class Visit>
TDNN_INLINE void for_each_tile(Rows rows, Visit visit) {
  for (Index row = rows.begin; row < rows.end; row += kTileRows)
    visit(row, rows_in_tile(row, rows.end));
}

template <class T>
TDNN_INLINE T* line(T* tile, Index i) {
  return tile + i * kTileRows;
}

// Calls visit(offset) for each vector in use.
template <class Visit>
TDNN_INLINE void for_each_vector(int n_lines, int n_rows, Visit visit, Index pitch = kTileRows) {
  for (Index start = 0; start < n_lines * pitch; start += pitch) {
    for (Index i = start; i < start + n_rows; i += kLanes) visit(i);
  }
}

inline void fill_tile(float* tile, int n_lines, int n_rows, float value, Index pitch = kTileRows) {
  for_each_vector(n_lines, n_rows, [&](Index i) { store(tile + i, splat(value)); }, pitch);
}

// Alternates the lanes of a and b, from the lower or upper half of each group of lanes.
template <int Half, int Group>
struct Zip {
  static constexpr int source(int i, int n) {
    return i / Group * Group + Half * Group / 2 + i % Group / 2 + i % 2 * n;
  }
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

// Transposes in squares of N. The last square of a row or column overlaps the one before it.
template <int N>
void transpose_squares(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                       int n_columns) {
  using V = typename VectorOf<N>::Floats;
  for (int i = 0; i < n_rows; i += N) {
    for (int j = 0; j < n_columns; j += N) {
      const Index row = min(i, n_rows - N), column = min(j, n_columns - N);
      const float* source = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      V v[N];
      TDNN_UNROLL
      for (int k = 0; k < N; ++k) v[k] = load<V>(source + k * from_stride);
      shuffle_pairs<2, Zip<0, 4>, Zip<1, 4>>(v);
      shuffle_pairs<1, Zip<0, 4>, Zip<1, 4>>(v);
      if constexpr (N > 4) shuffle_pairs<4, Exchange<0, 4>, Exchange<1, 4>>(v);
      if constexpr (N > 8) shuffle_pairs<8, Exchange<0, 8>, Exchange<1, 8>>(v);
      TDNN_UNROLL
      for (int k = 0; k < N; ++k) store(target + k * to_stride, v[k]);
    }
  }
}

inline void transpose(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                      int n_columns) {
  const int side = min(n_rows, n_columns);
  if (side >= kLanes) {
    transpose_squares<kLanes>(from, from_stride, to, to_stride, n_rows, n_columns);
  } else if (side >= 4) {
    transpose_squares<4>(from, from_stride, to, to_stride, n_rows, n_columns);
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

inline void copy_rows(const float* from, Index from_stride, float* to, Index to_stride, int n_rows,
                      int n_columns) {
  for (int i = 0; i < n_rows; ++i) {
    const float* source = from + i * from_stride;
    float* target = to + i * to_stride;
    if (n_columns < kLanes) {
      TDNN_UNROLL
      for (int j = 0; j < kLanes - 1; ++j) {
        if (j < n_columns) target[j] = source[j];
      }
      continue;
    }
    for (int j = 0; j < n_columns; j += kLanes) {
      const int at = min(j, n_columns - kLanes);
      store(target + at, load(source + at));
    }
  }
}

TDNN_INLINE float* row_of(const Matrix& matrix, Index row) {
  return static_cast<float*>(matrix.data) + row * matrix.stride;
}

// The spare lanes of the last vector become 0.
inline void load_tile(const Matrix& matrix, Index row, int n_rows, int n_columns, float* tile,
                      Index pitch = kTileRows) {
  if (n_columns == 0) return;
  if (n_rows % kLanes) fill_tile(tile + n_rows / kLanes * kLanes, n_columns, 1, 0, pitch);
  transpose(row_of(matrix, row), matrix.stride, tile, pitch, n_rows, n_columns);
}

inline void store_tile(const float* tile, int n_rows, int n_columns, const Matrix& matrix,
                       Index row, Index pitch = kTileRows) {
  if (!matrix.data || n_columns == 0) return;
  transpose(tile, pitch, row_of(matrix, row), matrix.stride, n_columns, n_rows);
}

}  // namespace tdnn::cpu::TDNN_ISA
