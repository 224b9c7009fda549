// Reads and writes tiles of a caller's matrix, in place: no cast, padding or slice runs around a
// kernel.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/prefetch_buffer.h"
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
  using TwoRuns = Vec<unsigned, kRun>;
  // Four lanes share a row of a tile. On Intel GPUs a lane has a wider run to itself.
  static constexpr bool kQuads = kRun == 4;

  Matrix matrix;
  int access;
  int n_columns;
  Index end_row;
  char* collected = nullptr;  // for kCollected, which needs the tiles stored in ascending order

  // The same, for the sub-group's m-th rows. `local` has collected_bytes() for each such set.
  TDNN_DEVICE Rows collecting(char* local, int m) const {
    const int set = arch::sub_group() * C::kTiles + m;
    return {matrix, access, n_columns, end_row, local + set * collected_bytes(access, n_columns)};
  }

  // The rows that are in a buffer, counted from 0.
  TDNN_DEVICE Rows in(const PrefetchBuffer& buffer) const {
    return {{buffer.data, n_columns, matrix.dtype}, access, n_columns, buffer.n_rows};
  }

  TDNN_DEVICE bool is_paired() const { return kQuads && (access & kPaired); }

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
    if (is_paired()) return load_half_of_pair(first_row, tile);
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
    if constexpr (kQuads) {
      if (access & kCollected) {
        return access & kFloat32 ? collect<float>(first_row, tile, sums)
                                 : collect<unsigned short>(first_row, tile, sums);
      }
      const bool is_wide = n_columns > (access & kFloat32 ? 32 : 16);
      if (!has_vectors(tile) && is_wide && n_columns - 16 * tile > kRun) {
        return store_across_lanes(first_row, tile, sums);
      }
    }
    const int column = 16 * tile + Unit::column();
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const Index row = first_row + Unit::row(r);
      if (row >= end_row) continue;
      // Only the first term changes from one set of rows to the next.
      const Index start = kQuads
                              ? first_row * matrix.stride + (Unit::row(r) * matrix.stride + column)
                              : row * matrix.stride + column;
      if (access & kFloat32) {
        store_run<FloatRun>(at<float>(start), sums, r, tile);
      } else {
        store_run<PairRun>(at<unsigned short>(start), pack_tile<C>(sums), r, tile);
      }
    }
  }

  TDNN_DEVICE void store_pair(Index first_row, int tile, const Tile& even, const Tile& odd) const {
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const Index row = first_row + Unit::row(r);
      TwoRuns runs;
      TDNN_UNROLL
      for (int i = 0; i < kRun; i++)
        runs[i] = (2 * i < kRun ? even : odd)[(r * kRun + 2 * i % kRun) / 2];
      if (row < end_row) arch::store(pair_at(row, tile), runs);
    }
  }

  // Starts the next kCount rows on their way to the cache.
  template <int kCount>
  TDNN_DEVICE void prefetch(Index first_row) const {
    const int size = access & kFloat32 ? 4 : 2;
    if constexpr (!kQuads) {  // each lane takes its own rows
      TDNN_UNROLL
      for (int m = 0; m < kCount; m += Unit::kRows) {
        const char* const row = at<char>(clamped_row(first_row + m, 0) * matrix.stride * size);
        TDNN_NO_UNROLL
        for (int i = 0; i < n_columns * size; i += arch::kLineBytes) arch::prefetch(row + i);
      }
      return;
    }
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

  TDNN_DEVICE TwoRuns* pair_at(Index row, int tile) const {
    return reinterpret_cast<TwoRuns*>(at<unsigned short>(row * matrix.stride + 2 * Unit::column()) +
                                      tile / 2 * 32);
  }

  // The compiler merges the loads of a pair's two tiles.
  TDNN_DEVICE Tile load_half_of_pair(Index first_row, int tile) const {
    Tile values;
    TDNN_UNROLL
    for (int r = 0; r < Unit::kRuns; r++) {
      const TwoRuns runs = *pair_at(clamped_row(first_row, r), tile);
      TDNN_UNROLL
      for (int i = 0; i < kRun / 2; i++) {
        values[r * kRun / 2 + i] = tile % 2 ? runs[kRun / 2 + i] : runs[i];
      }
    }
    return values;
  }

  template <class Element>
  TDNN_DEVICE void collect(Index first_row, int tile, const Sums& sums) const {
    Element* const elements = reinterpret_cast<Element*>(collected);
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      const int column = 16 * tile + Unit::column() + i % kRun;
      if (16 * tile + 16 > n_columns && column >= n_columns) continue;
      Element& element = elements[Unit::row(i / kRun) * n_columns + column];
      if constexpr (sizeof(Element) == 4) {
        element = sums[i];
      } else {
        element = arch::pack(Format{}, sums[i], 0);
      }
    }
    if (tile < tiles_of(n_columns) - 1) return;

    using Run = Vec<unsigned, 4>;
    Element* const to = at<Element>(first_row * n_columns);
    arch::sync_sub_group();
    if (first_row + Unit::kRows <= end_row) {
      const int n_runs = Unit::kRows * n_columns * sizeof(Element) / sizeof(Run);
      TDNN_UNROLL_BY(C::kUnroll)
      for (int first = 0; first < n_runs; first += Unit::kLanes) {
        const int i = first + arch::lane();
        if (i < n_runs) reinterpret_cast<Run*>(to)[i] = reinterpret_cast<const Run*>(elements)[i];
      }
    } else {
      const Index n_elements = (end_row - first_row) * n_columns;
      TDNN_NO_UNROLL
      for (int i = arch::lane(); i < n_elements; i += Unit::kLanes) to[i] = elements[i];
    }
    arch::sync_sub_group();
  }

  // Single elements from each lane's own run would write every sector four times over. So the lanes
  // of four rows first transpose their runs, after which 16 lanes write one row together.
  TDNN_DEVICE void store_across_lanes(Index first_row, int tile, Sums sums) const {
    TDNN_UNROLL
    for (int bit = 1; bit < kRun; bit *= 2) {
      const bool is_upper = Unit::row(0) & bit;
      TDNN_UNROLL
      for (int i = 0; i < C::kValues; i++) {
        if (i & bit) continue;
        const float received = arch::shuffle_xor(is_upper ? sums[i] : sums[i + bit], 4 * bit);
        sums[i] = is_upper ? received : sums[i];
        sums[i + bit] = is_upper ? sums[i + bit] : received;
      }
    }
    const int column = 16 * tile + Unit::column() + Unit::row(0) % kRun;
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) {
      const Index row = first_row + Unit::row(i / kRun) / kRun * kRun + i % kRun;
      if (row >= end_row || column >= n_columns) continue;
      if (access & kFloat32) {
        *at<float>(row * matrix.stride + column) = sums[i];
      } else {
        *at<unsigned short>(row * matrix.stride + column) = arch::pack(Format{}, sums[i], 0);
      }
    }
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
    if (kQuads && (access & kEven)) {
      using Pair = Vec<Element, 2>;
      TDNN_UNROLL
      for (int i = 0; i < kRun; i += 2) {
        if (16 * tile + Unit::column() + i >= n_columns) continue;
        if constexpr (sizeof(Element) == 4) {
          *reinterpret_cast<Pair*>(to + i) = {{run[i], run[i + 1]}};
        } else {
          *reinterpret_cast<unsigned*>(to + i) = run[i / 2];
        }
      }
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
