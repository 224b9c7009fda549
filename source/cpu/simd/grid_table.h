// Reads and updates a level's entries for a tile.
//
// An entry moves whole, in a loop so short that many cache misses overlap. Vector shuffles then
// sort its features into lines. Gather instructions are no faster, and on many processors slower.
#pragma once

#include "cpu/simd/grid_cells.h"

namespace tdnn::cpu::TDNN_ISA {

// For each corner, a line for each feature.
struct alignas(64) CornerValues {
  float lines[kMaxCorners * kMaxFeatures * kTileRows];

  TDNN_INLINE float* at(int corner, int feature, int n_features, int row) {
    return lines + (corner * kTileRows + row) * n_features + feature * kLanes;
  }
};

// Turns F vectors of whole entries into one vector a feature, or back.
template <int F, bool Back>
TDNN_INLINE void sort_features(float* values) {
  if constexpr (F > 1) {
    Vec v[F];
    TDNN_UNROLL
    for (int f = 0; f < F; ++f) v[f] = load(values + f * kLanes);
    TDNN_UNROLL
    for (int round = 1; round < F; round *= 2) {
      Vec next[F];
      TDNN_UNROLL
      for (int f = 0; f < F / 2; ++f) {
        if constexpr (Back) {
          next[2 * f] = shuffle<Zip<0, kLanes>>(v[f], v[f + F / 2]);
          next[2 * f + 1] = shuffle<Zip<1, kLanes>>(v[f], v[f + F / 2]);
        } else {
          next[f] = shuffle<Unzip<0>>(v[2 * f], v[2 * f + 1]);
          next[f + F / 2] = shuffle<Unzip<1>>(v[2 * f], v[2 * f + 1]);
        }
      }
      TDNN_UNROLL
      for (int f = 0; f < F; ++f) v[f] = next[f];
    }
    TDNN_UNROLL
    for (int f = 0; f < F; ++f) store(values + f * kLanes, v[f]);
  }
}

template <int F, bool Back>
TDNN_INLINE void sort_features(CornerValues& values, int n_corners, int n_rows) {
  for (int c = 0; c < n_corners; ++c) {
    for (int row = 0; row < n_rows; row += kLanes) sort_features<F, Back>(values.at(c, 0, F, row));
  }
}

// `next` has the entries to prefetch meanwhile, or is null.
template <int F>
void gather(const float* table, const Cells& cells, const Cells* next, int n_corners, int n_rows,
            CornerValues& out) {
  for (int c = 0; c < n_corners; ++c) {
    for (int row = 0; row < n_rows; row += kLanes) {
      if (next) {
        TDNN_UNROLL
        for (int i = 0; i < kLanes; ++i) prefetch(table + Index((next->entries[c] + row)[i]) * F);
      }
      const unsigned* entries = cells.entries[c] + row;
      float* values = out.at(c, 0, F, row);
      TDNN_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        __builtin_memcpy(values + i * F, table + Index(entries[i]) * F, sizeof(float) * F);
      }
    }
  }
  sort_features<F, false>(out, n_corners, n_rows);
}

template <int F>
TDNN_INLINE void add_entry(float* total, const float* term) {
  constexpr int kN = F < kLanes ? F : kLanes;
  using V = typename VectorOf<kN>::Floats;
  if constexpr (F == 1) {
    *total += *term;
  } else {
    TDNN_UNROLL
    for (int f = 0; f < F; f += kN) store(total + f, load<V>(total + f) + load<V>(term + f));
  }
}

// Goes sample by sample: neighbours on a ray share their entries, and corner by corner each sum
// would wait for the one before.
template <int F, int Corners>
void scatter(const LevelShare& share, const Cells& cells, const Cells* next, int n_rows,
             CornerValues& terms) {
  sort_features<F, true>(terms, Corners, n_rows);
  float* gradient = share.gradient;
  const unsigned* entries = &cells.entries[0][0];
  const auto add = [&](Index i) {
    add_entry<F>(gradient + Index(entries[i]) * F, terms.lines + i * F);
  };
  if (share.n_entries == share.part->levels[share.level].n_entries) {
    for (Index row = 0; row < n_rows; ++row) {
      if (next) {
        TDNN_UNROLL
        for (int c = 0; c < Corners; ++c) {
          prefetch(gradient + Index(next->entries[c][row]) * F);
        }
      }
      TDNN_UNROLL
      for (int c = 0; c < Corners; ++c) add(c * kTileRows + row);
    }
    return;
  }
  // List this share's terms first, with no branch to mispredict.
  unsigned short owned[Corners * kTileRows];
  Index n_owned = 0;
  for (int row = 0; row < n_rows; ++row) {
    TDNN_UNROLL
    for (int c = 0; c < Corners; ++c) {
      owned[n_owned] = static_cast<unsigned short>(c * kTileRows + row);
      n_owned += entries[c * kTileRows + row] - share.first_entry < share.n_entries;
    }
  }
  for (Index i = 0; i < n_owned; ++i) prefetch(gradient + Index(entries[owned[i]]) * F);
  for (Index i = 0; i < n_owned; ++i) add(owned[i]);
}

template <int N>
struct Constant {
  static constexpr int value = N;
};

// Calls run(Constant<F>) for the grid's features a level.
template <class Run>
TDNN_INLINE void with_features(const Part& grid, Run run) {
  switch (grid.count) {
    case 1: return run(Constant<1>{});
    case 2: return run(Constant<2>{});
    case 4: return run(Constant<4>{});
    default: return run(Constant<8>{});
  }
}

}  // namespace tdnn::cpu::TDNN_ISA
