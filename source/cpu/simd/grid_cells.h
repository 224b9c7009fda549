// Where a tile's samples lie in one level of a grid: their corners' entries and weights.
#pragma once

#include "cpu/simd/dual.h"
#include "cpu/simd/part_tiles.h"

namespace tdnn::cpu::TDNN_ISA {

constexpr int kMaxGridInputs = 4;
template <int D>
constexpr int kCorners = 1 << D;
constexpr int kMaxCorners = kCorners<kMaxGridInputs>;
constexpr int kMaxFeatures = 8;

// Bit d of a corner's number says whether it is the upper one along input d.
struct alignas(64) Cells {
  unsigned entries[kMaxCorners][kTileRows];
  float fractions[kMaxGridInputs][kTileRows];
};

// Whole numbers modulo 2^32. Infinity and NaN give 0.
TDNN_INLINE Uints wrap_to_uints(Vec whole) {
  const Ints fits = abs(whole) < 0x1p31f;
  if (__builtin_expect(any(~fits), 0)) {
    Vec rest = whole - 0x1p32f * floor(whole * 0x1p-32f);
    rest = rest >= 0x1p31f ? rest - 0x1p32f : rest;
    whole = fits ? whole : rest == rest ? rest : Vec{};
  }
  return Uints(to_ints(whole));
}

template <int D, bool Hashed>
TDNN_INLINE void locate(const GridLevel& level, int n_corners, const PartTiles t, Cells& cells) {
  constexpr unsigned kPrimes[kMaxGridInputs] = {1, 2654435761, 805459861, 3674653429};
  const unsigned n_entries = level.n_entries, resolution = level.resolution;
  const bool masked = Hashed || (n_entries & (n_entries - 1)) == 0;
  const Vec scale = splat(level.scale);
  Ints beyond{};
  for (int i = 0; i < t.n_rows; i += kLanes) {
    Uints entries[kCorners<D>] = {};
    unsigned stride = 1;
    TDNN_UNROLL
    for (int d = 0; d < D; ++d, stride *= resolution) {
      const Vec position = fused_multiply_add(load(t.x + d * t.pitch + i), scale, splat(0.5f));
      const Vec cell = floor(position);
      store(cells.fractions[d] + i, position - cell);
      const unsigned step = Hashed ? kPrimes[d] : stride;
      const Uints lower = wrap_to_uints(cell) * step, upper = lower + step;
      const int bit = 1 << d;
      TDNN_UNROLL
      for (int c = 0; c < bit; ++c) {
        entries[c + bit] = Hashed ? entries[c] ^ upper : entries[c] + upper;
        entries[c] = Hashed ? entries[c] ^ lower : entries[c] + lower;
      }
    }
    TDNN_UNROLL
    for (int c = 0; c < kCorners<D>; ++c) {
      // Inside the unit cube, one subtraction does for the modulo of a dense level.
      const Uints entry =
          masked ? entries[c] & (n_entries - 1) : min(entries[c], entries[c] - n_entries);
      if (!masked) beyond |= entry >= n_entries;
      store(cells.entries[c] + i, entry);
    }
  }
  if (!any(beyond)) return;
  for (int c = 0; c < n_corners; ++c) {
    for (int i = 0; i < whole_vectors(t.n_rows); ++i) cells.entries[c][i] %= n_entries;
  }
}

// The inputs that are interpolated along.
inline int count_axes(const Part& grid) {
  return grid.interpolation == Interpolation::nearest ? 0 : grid.n_inputs;
}

template <int D>
void locate(const Part& grid, const GridLevel& level, const PartTiles& t, Cells& cells) {
  if (level.hashed) return locate<D, true>(level, 1 << count_axes(grid), t, cells);
  locate<D, false>(level, 1 << count_axes(grid), t, cells);
}

// Every entry, in spare lanes too, is inside the level, whatever the inputs are.
inline void locate(const Part& grid, const GridLevel& level, const PartTiles& t, Cells& cells) {
  switch (grid.n_inputs) {
    case 1: return locate<1>(grid, level, t, cells);
    case 2: return locate<2>(grid, level, t, cells);
    case 3: return locate<3>(grid, level, t, cells);
    default: return locate<4>(grid, level, t, cells);
  }
}

// The weight of the upper corner along one input, and its derivative by that input.
struct Axis {
  Dual weight, slope;
};

// The axes of one vector of samples. The tangents are 0 unless SecondOrder.
template <int D, bool SecondOrder>
struct Axes {
  Axis axes[D ? D : 1];

  TDNN_INLINE Axes(const Part& grid, float scale, const Cells& cells, const PartTiles& t, int i) {
    TDNN_UNROLL
    for (int d = 0; d < D; ++d) {
      const Vec f = load(cells.fractions[d] + i),
                v = SecondOrder ? load(t.v + d * t.pitch + i) : Vec{};
      if (grid.interpolation == Interpolation::smoothstep) {
        const Vec slope = 6 * scale * f * (1.f - f);
        axes[d] = {{f * f * (3.f - 2.f * f), slope * v},
                   {slope, (6.f - 12.f * f) * scale * (scale * v)}};
      } else {
        axes[d] = {{f, scale * v}, {splat(scale), Vec{}}};
      }
    }
  }

  // The corners' weights or, if `by` names an input, their derivatives by it.
  TDNN_INLINE void weigh(Dual (&corners)[kCorners<D>], int by = -1) const {
    corners[0] = {splat(1), Vec{}};
    TDNN_UNROLL
    for (int d = 0; d < D; ++d) {
      const Dual upper = d == by ? axes[d].slope : axes[d].weight;
      const Dual lower{d == by ? -upper.value : 1.f - upper.value, -upper.tangent};
      const int bit = 1 << d;
      TDNN_UNROLL
      for (int c = 0; c < bit; ++c) {
        corners[c + bit] = d ? corners[c] * upper : upper;
        corners[c] = d ? corners[c] * lower : lower;
      }
    }
  }
};

}  // namespace tdnn::cpu::TDNN_ISA
