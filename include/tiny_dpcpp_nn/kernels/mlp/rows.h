// Reads and writes tiles of a caller's matrix, in place: no cast, padding or slice runs around a
// kernel.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/tile.h"

namespace tdnn::kernels::mlp {

template <class C>
struct Rows {
  using Unit = typename C::Unit;
  using Format = typename C::Format;
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  static constexpr int kRun = Unit::kRun;
  using FloatRun = Vec<float, kRun>;
  using PairRun = Vec<unsigned, kRun / 2>;

  Matrix matrix;
  int access;
  int n_columns;
  Index end_row;

  // Rows past the end repeat the last one, and columns past the end are `padding`.
  TDNN_DEVICE Sums load(Index first_row, int tile, float padding) const {
    if (has_vectors(tile)) {
      if (access & kFloat32) return load_vectors<Sums, FloatRun, float>(first_row, tile);
      return unpack_tile<C>(load_vectors<Tile, PairRun, unsigned short>(first_row, tile));
    }
    Sums sums;
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const Index start = clamped_row(first_row, r) * matrix.stride;
      const int column = 16 * tile + Unit::column();
      if (access & kFloat32) {
        TDNN_UNROLL
        for (int i = 0; i < kRun; i++) {
          sums[r * kRun + i] = column + i < n_columns ? at<float>(start + column)[i] : padding;
        }
      } else {
        TDNN_UNROLL
        for (int i = 0; i < kRun; i++) {
          sums[r * kRun + i] =
              column + i < n_columns
                  ? arch::unpack(Format{}, at<unsigned short>(start + column)[i])[0]
                  : padding;
        }
      }
    }
    return sums;
  }

  TDNN_DEVICE Tile load_tile(Index first_row, int tile, float padding) const {
    if (has_vectors(tile) && !(access & kFloat32)) {
      return load_vectors<Tile, PairRun, unsigned short>(first_row, tile);
    }
    return pack_tile<C>(load(first_row, tile, padding));
  }

  // Rows and columns past the end are 0.
  TDNN_DEVICE Sums load_scaled(Index first_row, int tile, float factor) const {
    Sums sums = load(first_row, tile, 0);
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      sums[i] *= first_row + Unit::row(i / kRun) < end_row ? factor : 0;
    }
    return sums;
  }

  TDNN_DEVICE void store(Index first_row, int tile, const Sums& sums) const {
    const int column = 16 * tile + Unit::column();
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const Index row = first_row + Unit::row(r);
      if (row >= end_row) continue;
      const Index start = row * matrix.stride + column;
      if (access & kFloat32) {
        store_run<FloatRun>(at<float>(start), sums, r, tile);
      } else {
        store_run<PairRun>(at<unsigned short>(start), pack_tile<C>(sums), r, tile);
      }
    }
  }

  // Starts the next kCount rows on their way to the cache.
  template <int kCount>
  TDNN_DEVICE void prefetch(Index first_row) const {
    const int size = access & kFloat32 ? 4 : 2;
    const int lines = (n_columns * size + 127) / 128;
    TDNN_UNROLL_BY(C::kUnroll)
    for (int i = 0; i < kCount * lines; i += Unit::kLanes) {
      const int line = i + arch::lane();
      const Index row = first_row + line / lines;
      if (line < kCount * lines && row < end_row) {
        arch::prefetch(at<char>(row * matrix.stride * size + line % lines * 128));
      }
    }
  }

 private:
  template <class Element>
  TDNN_DEVICE Element* at(Index offset) const {
    return static_cast<Element*>(matrix.data) + offset;
  }

  TDNN_DEVICE bool has_vectors(int tile) const {
    return (access & kWholeTiles) || ((access & kVectors) && 16 * tile + 16 <= n_columns);
  }

  TDNN_DEVICE Index clamped_row(Index first_row, int run) const {
    const Index row = first_row + Unit::row(run);
    return row < end_row ? row : end_row - 1;
  }

  template <class Whole, class Run, class Element>
  TDNN_DEVICE Whole load_vectors(Index first_row, int tile) const {
    constexpr int kWords = sizeof(Run) / 4;
    Whole whole;
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const Run run = *reinterpret_cast<const Run*>(
          at<Element>(clamped_row(first_row, r) * matrix.stride + Unit::column()) + 16 * tile);
      TDNN_UNROLL
      for (int i = 0; i < kWords; i++) whole[r * kWords + i] = run[i];
    }
    return whole;
  }

  template <class Run, class Element, class Whole>
  TDNN_DEVICE void store_run(Element* to, const Whole& whole, int r, int tile) const {
    constexpr int kWords = sizeof(Run) / 4;
    Run run;
    TDNN_UNROLL
    for (int i = 0; i < kWords; i++) run[i] = whole[r * kWords + i];
    if (has_vectors(tile)) {
      arch::store(reinterpret_cast<Run*>(to), run);
      return;
    }
    TDNN_UNROLL
    for (int i = 0; i < kRun; i++) {
      if (16 * tile + Unit::column() + i >= n_columns) continue;
      if constexpr (sizeof(Element) == 4) {
        to[i] = run[i];
      } else {
        to[i] = Element(run[i / 2] >> (i % 2 * 16));
      }
    }
  }
};

}  // namespace tdnn::kernels::mlp
