// One level of a grid, for many tiles.
//
// A feature is the sum over the corners of weight * entry. Second-order calls differentiate
// <dy, the features' tangents> + <dy_first_order, the features>.
#pragma once

#include "cpu/simd/grid_table.h"

namespace tdnn::cpu::TDNN_ISA {

struct LevelTile {
  const Part& grid;
  const GridLevel& level;
  PartTiles tiles;
  const Cells& cells;
  const Cells* next;  // those of the next tile, if its entries are worth prefetching
  CornerValues& values;
};

// Calls visit(row, feature, the corners' weights) for each feature of each vector of samples.
template <int D, bool SecondOrder, class Visit>
TDNN_INLINE void for_each_feature(const LevelTile& l, Visit visit) {
  for (int i = 0; i < l.tiles.n_rows; i += kLanes) {
    Dual weights[kCorners<D>];
    Axes<D, SecondOrder>(l.grid, l.level.scale, l.cells, l.tiles, i).weigh(weights);
    for (int f = 0; f < l.grid.count; ++f) visit(i, f, weights);
  }
}

template <int D, bool SecondOrder>
void interpolate(const LevelTile& l) {
  for_each_feature<D, SecondOrder>(l, [&](int i, int f, const Dual* weights) {
    Vec sum{};
    TDNN_UNROLL
    for (int c = 0; c < kCorners<D>; ++c) {
      const Vec weight = SecondOrder ? weights[c].tangent : weights[c].value;
      sum += weight * load(l.values.at(c, f, l.grid.count, i));
    }
    store(l.tiles.y + f * l.tiles.pitch + i, sum);
  });
}

// The gradients of a feature and of its tangent.
template <bool SecondOrder>
TDNN_INLINE Dual upstream(const PartTiles& t, int feature, int i) {
  const Vec dy = load(t.dy + feature * t.pitch + i);
  if (!SecondOrder) return {dy, Vec{}};
  return {t.dy_first_order ? load(t.dy_first_order + feature * t.pitch + i) : Vec{}, dy};
}

template <bool SecondOrder>
TDNN_INLINE Vec dot(Dual a, Dual b) {
  return SecondOrder ? a.value * b.value + a.tangent * b.tangent : a.value * b.value;
}

template <int D, bool SecondOrder>
void add_input_gradient(const LevelTile& l) {
  const PartTiles t = l.tiles;
  const int n_features = l.grid.count;
  for (int i = 0; i < t.n_rows; i += kLanes) {
    Dual of_weights[kCorners<D>] = {};
    for (int f = 0; f < n_features; ++f) {
      const Dual dy = upstream<SecondOrder>(t, f, i);
      TDNN_UNROLL
      for (int c = 0; c < kCorners<D>; ++c) {
        const Vec entry = load(l.values.at(c, f, n_features, i));
        of_weights[c].value += dy.value * entry;
        of_weights[c].tangent += dy.tangent * entry;
      }
    }
    const Axes<D, SecondOrder> axes(l.grid, l.level.scale, l.cells, t, i);
    TDNN_UNROLL
    for (int d = 0; d < D; ++d) {
      Dual slopes[kCorners<D>];
      axes.weigh(slopes, d);
      Vec sum{};
      TDNN_UNROLL
      for (int c = 0; c < kCorners<D>; ++c) sum += dot<SecondOrder>(slopes[c], of_weights[c]);
      add_to(t.dx + d * t.pitch + i, sum);
    }
  }
}

// Leaves the gradients of the corners' entries in l.values.
template <int D, bool SecondOrder>
void spread(const LevelTile& l) {
  for_each_feature<D, SecondOrder>(l, [&](int i, int f, const Dual* weights) {
    const Dual dy = upstream<SecondOrder>(l.tiles, f, i);
    TDNN_UNROLL
    for (int c = 0; c < kCorners<D>; ++c) {
      store(l.values.at(c, f, l.grid.count, i), dot<SecondOrder>(weights[c], dy));
    }
  });
}

// Calls run(Constant<D>) for the number of inputs that the grid interpolates along.
template <class Run>
TDNN_INLINE void with_axes(const Part& grid, Run run) {
  switch (count_axes(grid)) {
    case 0: return run(Constant<0>{});
    case 1: return run(Constant<1>{});
    case 2: return run(Constant<2>{});
    case 3: return run(Constant<3>{});
    default: return run(Constant<4>{});
  }
}

// Calls visit(LevelTile) for each tile of a sheet. Cells are located one tile ahead.
template <class Visit>
TDNN_INLINE void for_each_level_tile(const EncodingJob& job, const Part& grid, int level_index,
                                     Index n_rows, Lines sheet, Visit visit) {
  constexpr Index kCachedFloats = 1 << 16;
  const GridLevel& level = grid.levels[level_index];
  const bool large = Index(level.n_entries) * grid.count > kCachedFloats;
  const Index n_tiles = (n_rows + kTileRows - 1) / kTileRows;
  const auto tiles = [&](Index i) {
    return part_tiles(job.layout, sheet, grid.first_input,
                      grid.first_output + level_index * grid.count, i * kTileRows,
                      int(min<Index>(kTileRows, n_rows - i * kTileRows)));
  };
  Cells cells[2];
  CornerValues values;
  if (n_tiles > 0) locate(grid, level, tiles(0), cells[0]);
  for (Index i = 0; i < n_tiles; ++i) {
    Cells& next = cells[(i + 1) % 2];
    if (i + 1 < n_tiles) locate(grid, level, tiles(i + 1), next);
    const bool ahead = large && (i + 2) * kTileRows <= n_rows;
    visit(LevelTile{grid, level, tiles(i), cells[i % 2], ahead ? &next : nullptr, values});
  }
}

inline void encode_level(const EncodingJob& job, const Part& grid, int level, Index n_rows,
                         Lines sheet) {
  const float* table = job.params + grid.first_param + grid.levels[level].first_entry * grid.count;
  for_each_level_tile(job, grid, level, n_rows, sheet, [&](const LevelTile& l) {
    const PartTiles& t = l.tiles;
    with_features(grid, [&](auto features) {
      gather<features.value>(table, l.cells, l.next, 1 << count_axes(grid), t.n_rows, l.values);
    });
    with_axes(grid, [&](auto axes) {
      constexpr int kD = axes.value;
      if (t.y) t.v ? interpolate<kD, true>(l) : interpolate<kD, false>(l);
      if (t.dx) t.v ? add_input_gradient<kD, true>(l) : add_input_gradient<kD, false>(l);
    });
  });
}

inline void add_level_gradient(const EncodingJob& job, const LevelShare& share, Index n_rows,
                               Lines sheet) {
  const Part& grid = *share.part;
  for_each_level_tile(job, grid, share.level, n_rows, sheet, [&](const LevelTile& l) {
    with_axes(grid, [&](auto axes) {
      constexpr int kD = axes.value;
      l.tiles.v ? spread<kD, true>(l) : spread<kD, false>(l);
      with_features(grid, [&](auto features) {
        scatter<features.value, kCorners<kD>>(share, l.cells, l.next, l.tiles.n_rows, l.values);
      });
    });
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
