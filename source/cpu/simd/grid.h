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
  Cells& cells;
  CornerValues& values;
};

template <int D, bool SecondOrder>
void interpolate(const LevelTile& l) {
  const PartTiles t = l.tiles;
  const int n_features = l.grid.count;
  for (int i = 0; i < t.n_rows; i += kLanes) {
    Dual weights[1 << D];
    Axes<D, SecondOrder>(l.grid, l.level.scale, l.cells, t, i).weigh(weights);
    for (int f = 0; f < n_features; ++f) {
      Vec sum{};
      TDNN_UNROLL
      for (int c = 0; c < 1 << D; ++c) {
        const Vec weight = SecondOrder ? weights[c].tangent : weights[c].value;
        sum += weight * load(l.values.at(c, f, n_features, i));
      }
      store(line(t.y, f) + i, sum);
    }
  }
}

// The gradients of a feature and of its tangent.
template <bool SecondOrder>
TDNN_INLINE Dual upstream(const PartTiles& t, int feature, int i) {
  const Vec dy = load(line(t.dy, feature) + i);
  if (!SecondOrder) return {dy, Vec{}};
  return {t.dy_first_order ? load(line(t.dy_first_order, feature) + i) : Vec{}, dy};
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
    Dual of_weights[1 << D] = {};
    for (int f = 0; f < n_features; ++f) {
      const Dual dy = upstream<SecondOrder>(t, f, i);
      TDNN_UNROLL
      for (int c = 0; c < 1 << D; ++c) {
        const Vec entry = load(l.values.at(c, f, n_features, i));
        of_weights[c].value += dy.value * entry;
        of_weights[c].tangent += dy.tangent * entry;
      }
    }
    const Axes<D, SecondOrder> axes(l.grid, l.level.scale, l.cells, t, i);
    TDNN_UNROLL
    for (int d = 0; d < D; ++d) {
      Dual slopes[1 << D];
      axes.weigh(slopes, d);
      Vec sum{};
      TDNN_UNROLL
      for (int c = 0; c < 1 << D; ++c) sum += dot<SecondOrder>(slopes[c], of_weights[c]);
      add_to(line(t.dx, d) + i, sum);
    }
  }
}

// Leaves the gradients of the corners' entries in l.values.
template <int D, bool SecondOrder>
void spread(const LevelTile& l) {
  const PartTiles t = l.tiles;
  const int n_features = l.grid.count;
  for (int i = 0; i < t.n_rows; i += kLanes) {
    Dual weights[1 << D];
    Axes<D, SecondOrder>(l.grid, l.level.scale, l.cells, t, i).weigh(weights);
    for (int f = 0; f < n_features; ++f) {
      const Dual dy = upstream<SecondOrder>(t, f, i);
      TDNN_UNROLL
      for (int c = 0; c < 1 << D; ++c) {
        store(l.values.at(c, f, n_features, i), dot<SecondOrder>(weights[c], dy));
      }
    }
  }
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

// Calls visit(LevelTile) for each record, with its cells located.
template <class Visit>
TDNN_INLINE void for_each_tile(const EncodingJob& job, const Part& grid, int level, Index n_rows,
                               float* record, Visit visit) {
  Cells cells;
  CornerValues values;
  const int first_output = grid.first_output + level * grid.count;
  for (Index row = 0; row < n_rows; row += kTileRows, record += job.record.size) {
    const PartTiles tiles =
        part_tiles(job.record, record, grid.first_input, first_output, rows_in_tile(row, n_rows));
    locate(grid, grid.levels[level], tiles, cells);
    visit(LevelTile{grid, grid.levels[level], tiles, cells, values});
  }
}

inline void encode_level(const EncodingJob& job, const Part& grid, int level, Index n_rows,
                         float* records) {
  const float* table = job.params + grid.first_param + grid.levels[level].first_entry * grid.count;
  for_each_tile(job, grid, level, n_rows, records, [&](const LevelTile& l) {
    const PartTiles& t = l.tiles;
    with_features(grid, [&](auto features) {
      gather<features.value>(table, l.cells, 1 << count_axes(grid), t.n_rows, l.values);
    });
    with_axes(grid, [&](auto axes) {
      constexpr int kD = axes.value;
      if (t.y) t.v ? interpolate<kD, true>(l) : interpolate<kD, false>(l);
      if (t.dx) t.v ? add_input_gradient<kD, true>(l) : add_input_gradient<kD, false>(l);
    });
  });
}

inline void add_level_gradient(const EncodingJob& job, const LevelShare& share, Index n_rows,
                               const float* records) {
  const Part& grid = *share.part;
  for_each_tile(job, grid, share.level, n_rows, const_cast<float*>(records),
                [&](const LevelTile& l) {
                  with_axes(grid, [&](auto axes) {
                    constexpr int kD = axes.value;
                    l.tiles.v ? spread<kD, true>(l) : spread<kD, false>(l);
                    with_features(grid, [&](auto features) {
                      scatter<features.value, 1 << kD>(share, l.cells, l.tiles.n_rows, l.values);
                    });
                  });
                });
}

}  // namespace tdnn::cpu::TDNN_ISA
