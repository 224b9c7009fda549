// Nested occupancy grids, and the coarse copy that lets a ray skip empty space.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/boxes.h"

namespace tdnn::kernels {

constexpr int kBlockCells = 4;  // along each side of a block of the coarse copy

struct OccupancyShape {
  Index levels, sizes[3];
  int n_levels, cells[3], blocks[3];  // narrow, for the kernels

  template <class Arguments>
  void describe(Arguments& a, const bool*& binaries) {
    a.input("binaries", binaries, levels, sizes[0], sizes[1], sizes[2]);
    const Index n_cells = levels * sizes[0] * sizes[1] * sizes[2];
    a.require(n_cells > 0 && n_cells < Index(1) << 31, "binaries must have from 1 to 2^31 cells");
    n_levels = levels;
    for (int i = 0; i < 3; i++) {
      cells[i] = sizes[i];
      blocks[i] = (sizes[i] + kBlockCells - 1) / kBlockCells;
    }
  }
};

// Finds the blocks that hold a set cell, and each level's frame: its lowest corner, then its cells
// to a unit of length. Callers write to a grid freely, so this runs before every march.
struct CoarsenGrid : PerThread<CoarsenGrid> {
  OccupancyShape shape;
  const bool* binaries;
  const float* boxes;
  bool* blocks;
  float* frames;
  bool has_whole_words;

  template <class Arguments>
  void describe(Arguments& a) {
    shape.describe(a, binaries);
    a.input("aabbs", boxes, shape.n_levels, 6);
    a.output(blocks, shape.n_levels, shape.blocks[0], shape.blocks[1], shape.blocks[2]);
    a.output(frames, shape.n_levels, 6);
    has_whole_words = shape.cells[2] % 4 == 0 && reinterpret_cast<Index>(binaries) % 4 == 0;
  }
  Index n_items() const {
    return shape.n_levels * shape.blocks[0] * shape.blocks[1] * shape.blocks[2];
  }
  Index item_cost() const { return 512; }

  TDNN_DEVICE void compute(Index item) const {
    const unsigned block = item, row = block / shape.blocks[2], slab = row / shape.blocks[1];
    const int level = slab / shape.blocks[0], x = slab % shape.blocks[0] * kBlockCells;
    const int y = row % shape.blocks[1] * kBlockCells, z = block % shape.blocks[2] * kBlockCells;
    unsigned found = 0;
    TDNN_UNROLL
    for (int i = 0; i < kBlockCells * kBlockCells; i++) {
      const int at_x = x + i / kBlockCells, at_y = y + i % kBlockCells;
      if (at_x >= shape.cells[0] || at_y >= shape.cells[1]) continue;
      const bool* run =
          binaries + ((level * shape.cells[0] + at_x) * shape.cells[1] + at_y) * shape.cells[2] + z;
      if (has_whole_words) {
        found |= *reinterpret_cast<const unsigned*>(run);
      } else {
        for (int k = 0; k < kBlockCells && z + k < shape.cells[2]; k++) found |= run[k];
      }
    }
    blocks[item] = found != 0;
    if (x + y + z > 0) return;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      frames[6 * level + a] = boxes[6 * level + a];
      frames[6 * level + 3 + a] =
          shape.cells[a] / (boxes[6 * level + 3 + a] - boxes[6 * level + a]);
    }
  }
};

struct OccupancyGrid {
  OccupancyShape shape;
  const bool *binaries, *blocks;
  const float* frames;

  template <class Arguments>
  void describe(Arguments& a) {
    shape.describe(a, binaries);
    a.input("blocks", blocks, shape.n_levels, shape.blocks[0], shape.blocks[1], shape.blocks[2]);
    a.input("frames", frames, shape.n_levels, 6);
  }

  TDNN_DEVICE float scale(int level, int axis) const { return frames[6 * level + 3 + axis]; }

  // A coordinate of the ray's point at t, in a level's cells.
  TDNN_DEVICE float position(const Ray& ray, float t, int level, int axis) const {
    const float world = ray.origin[axis] + t * ray.direction[axis];
    return (world - frames[6 * level + axis]) * scale(level, axis);
  }

  // The nearest cell, even to a NaN.
  TDNN_DEVICE int cell(float position, int axis) const {
    const int last = shape.cells[axis] - 1;
    const int found = int(position > 0 ? position < 2e9f ? position : 2e9f : 0);
    return found < last ? found : last;
  }

  TDNN_DEVICE Crossing crossing(const Ray& ray, int level) const {
    Crossing t;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      t.narrow(position(ray, 0, level, a), ray.direction[a] * scale(level, a), 0, shape.cells[a]);
    }
    return t;
  }

  // By the first level that holds the point.
  TDNN_DEVICE bool is_set(const Ray& ray, float t) const {
    int index = -1;
    for (int level = 0; level < shape.n_levels && index < 0; level++) {
      bool is_inside = true;
      int at = level;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        const float u = position(ray, t, level, a);
        is_inside &= u >= 0 && u <= shape.cells[a];
        at = at * shape.cells[a] + cell(u, a);
      }
      if (is_inside) index = at;
    }
    return index >= 0 && binaries[index];
  }

  // False only if is_set is false all the way from `start` to `end`.
  TDNN_DEVICE bool may_be_set(const Ray& ray, float start, float end) const {
    for (int level = 0; level < shape.n_levels; level++) {
      bool touches = true, is_inside = true, is_long = false;
      int at = level, across[3];
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        const float from = position(ray, start, level, a), to = position(ray, end, level, a);
        const float low = from < to ? from : to, high = from < to ? to : from;
        touches &= !(high < 0 || low > shape.cells[a]);
        is_inside &= low >= 0 && high <= shape.cells[a];
        const int block = unsigned(cell(low, a)) / kBlockCells;
        across[a] = int(unsigned(cell(high, a)) / kBlockCells) - block;
        is_long |= unsigned(across[a]) > 1;
        at = at * shape.blocks[a] + block;
      }
      if (!touches) continue;
      if (is_long) return true;
      const int x = across[0] * shape.blocks[1] * shape.blocks[2], y = across[1] * shape.blocks[2];
      bool found = false;
      TDNN_UNROLL
      for (int i = 0; i < 8; i++) {
        found |= blocks[at + (i & 4 ? x : 0) + (i & 2 ? y : 0) + (i & 1 ? across[2] : 0)];
      }
      if (found || is_inside) return found;
    }
    return false;
  }
};

}  // namespace tdnn::kernels
