// Tiles, and their way from and to the caller's row-major matrices.
#pragma once

#include "cpu/simd/transpose.h"

namespace tdnn::cpu::TDNN_ISA {

// The lanes of a line that hold `n_rows` samples, in whole vectors.
TDNN_INLINE int whole_vectors(int n_rows) { return (n_rows + kLanes - 1) / kLanes * kLanes; }

TDNN_INLINE int rows_in_tile(Index row, Index end) { return int(min<Index>(kTileRows, end - row)); }

// Calls visit(first row, number of rows) for each tile.
template <class Visit>
TDNN_INLINE void for_each_tile(Rows rows, Visit visit, int tile_rows = kTileRows) {
  for (Index row = rows.begin; row < rows.end; row += tile_rows)
    visit(row, int(min<Index>(tile_rows, rows.end - row)));
}

// Calls visit(offset) for each vector in use.
template <class Visit>
TDNN_INLINE void for_each_vector(int n_lines, int n_rows, Index pitch, Visit visit) {
  for (Index start = 0; start < n_lines * pitch; start += pitch) {
    for (Index i = start; i < start + n_rows; i += kLanes) visit(i);
  }
}

inline void fill_tile(Lines tile, int n_lines, int n_rows, float value) {
  for_each_vector(n_lines, n_rows, tile.pitch,
                  [&](Index i) { store(tile.data + i, splat(value)); });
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

TDNN_INLINE int element_bytes(const Matrix& matrix) {
  return matrix.dtype == DType::float32 ? 4 : 2;
}

template <class T = float>
TDNN_INLINE T* row_of(const Matrix& matrix, Index row) {
  return static_cast<T*>(matrix.data) + row * matrix.stride;
}

// The spare lanes of the last vector become 0.
inline void load_tile(const Matrix& matrix, Index row, int n_rows, int n_columns, Lines tile) {
  if (n_columns == 0) return;
  if (n_rows % kLanes)
    fill_tile({tile.data + n_rows / kLanes * kLanes, tile.pitch}, n_columns, 1, 0);
  if (matrix.dtype == DType::float32) {
    transpose(row_of(matrix, row), matrix.stride, tile.data, tile.pitch, n_rows, n_columns);
  } else {
    rows_to_lines(row_of<Bfloat16>(matrix, row), matrix.stride, tile, n_rows, n_columns);
  }
}

inline void store_tile(Lines tile, int n_rows, int n_columns, const Matrix& matrix, Index row) {
  if (!matrix.data || n_columns == 0) return;
  if (matrix.dtype == DType::float32) {
    transpose(tile.data, tile.pitch, row_of(matrix, row), matrix.stride, n_columns, n_rows);
  } else {
    lines_to_rows(tile, row_of<Bfloat16>(matrix, row), matrix.stride, n_rows, n_columns);
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
