// Nested occupancy grids. Rays read a copy with one 64-bit word for each block of 4 x 4 x 4 cells.
// It is an eighth of the size, so it stays in the cache, and a word of 0 lets a ray skip its block.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/boxes.h"

namespace tdnn::kernels {

constexpr int kBlockCells = 4;  // along each side

struct OccupancyShape {
  Index levels, sizes[3];
  int n_levels, cells[3], blocks[3];  // narrow, for the kernels

  template <class Arguments>
  void describe(Arguments& a, const bool*& binaries) {
    a.input("binaries", binaries, levels, sizes[0], sizes[1], sizes[2]);
    const Index n_cells = levels * sizes[0] * sizes[1] * sizes[2];
    a.require(n_cells > 0 && n_cells <= Index(1) << 30, "binaries must have from 1 to 2^30 cells");
    n_levels = levels;
    for (int i = 0; i < 3; i++) {
      cells[i] = sizes[i];
      blocks[i] = (sizes[i] + kBlockCells - 1) / kBlockCells;
    }
  }
};

// Makes the blocks, and each level's frame: its lowest corner, then its cells to a unit of length.
// Callers write to a grid freely, so this runs before every march.
struct PackGrid : PerThread<PackGrid> {
  OccupancyShape shape;
  const bool* binaries;
  const float* boxes;
  unsigned char* blocks;
  float* frames;
  bool has_whole_words;

  template <class Arguments>
  void describe(Arguments& a) {
    shape.describe(a, binaries);
    a.input("aabbs", boxes, shape.n_levels, 6);
    a.output(blocks, shape.n_levels, shape.blocks[0], shape.blocks[1], shape.blocks[2], 8);
    a.output(frames, shape.n_levels, 6);
    const bool is_little_endian = bit_cast<Vec<unsigned char, 4>>(1u)[0];
    has_whole_words =
        is_little_endian && shape.cells[2] % 4 == 0 && reinterpret_cast<Index>(binaries) % 4 == 0;
  }
  Index n_items() const {
    return shape.n_levels * shape.blocks[0] * shape.blocks[1] * shape.blocks[2];
  }
  Index item_cost() const { return 512; }

  TDNN_DEVICE void compute(Index item) const {
    const unsigned block = item, row = block / shape.blocks[2], slab = row / shape.blocks[1];
    const int level = slab / shape.blocks[0], x = slab % shape.blocks[0] * kBlockCells;
    const int y = row % shape.blocks[1] * kBlockCells, z = block % shape.blocks[2] * kBlockCells;
    Vec<unsigned, 2> bits{};
    TDNN_UNROLL
    for (int i = 0; i < kBlockCells * kBlockCells; i++) {
      const int at_x = x + i / kBlockCells, at_y = y + i % kBlockCells;
      if (at_x >= shape.cells[0] || at_y >= shape.cells[1]) continue;
      const bool* run =
          binaries + ((level * shape.cells[0] + at_x) * shape.cells[1] + at_y) * shape.cells[2] + z;
      unsigned four = 0;
      if (has_whole_words) {
        // The product gathers each byte's lowest bit.
        four = (*reinterpret_cast<const unsigned*>(run) & 0x01010101) * 0x01020408 >> 24;
      } else {
        for (int k = 0; k < kBlockCells && z + k < shape.cells[2]; k++) four |= run[k] << k;
      }
      bits[i / 8] |= four << i % 8 * 4;
    }
    reinterpret_cast<unsigned*>(blocks)[2 * item] = bits[0];
    reinterpret_cast<unsigned*>(blocks)[2 * item + 1] = bits[1];
    if (x + y + z > 0) return;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      frames[6 * level + a] = boxes[6 * level + a];
      frames[6 * level + 3 + a] =
          shape.cells[a] / (boxes[6 * level + 3 + a] - boxes[6 * level + a]);
    }
  }
};

// What PackGrid made. Positions are in a level's cells.
struct PackedGrid {
  OccupancyShape shape;
  const unsigned char* blocks;
  const float* frames;

  template <class Arguments>
  void describe(Arguments& a) {
    const bool* binaries;
    shape.describe(a, binaries);
    a.input("blocks", blocks, shape.n_levels, shape.blocks[0], shape.blocks[1], shape.blocks[2], 8);
    a.require(reinterpret_cast<Index>(blocks) % 8 == 0, "blocks must be aligned to 8 bytes");
    a.input("frames", frames, shape.n_levels, 6);
  }

  TDNN_DEVICE float scale(int level, int axis) const { return frames[6 * level + 3 + axis]; }

  TDNN_DEVICE float position(const Ray& ray, float t, int level, int axis) const {
    return (ray.at(t, axis) - frames[6 * level + axis]) * scale(level, axis);
  }

  // A point on the far wall belongs to the last cell.
  TDNN_DEVICE int last_at_most(int cell, int axis) const {
    return cell < shape.cells[axis] ? cell : shape.cells[axis] - 1;
  }

  // The nearest cell, even to a NaN.
  TDNN_DEVICE int cell(float position, int axis) const {
    const float above = position > 0 ? position : 0;
    return last_at_most(int(above < 2e9f ? above : 2e9f), axis);
  }

  TDNN_DEVICE bool is_cell_set(int level, const int (&at)[3]) const {
    unsigned block = level, bit = 0;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      block = block * shape.blocks[a] + unsigned(at[a]) / kBlockCells;
      bit = bit * kBlockCells + unsigned(at[a]) % kBlockCells;
    }
    return reinterpret_cast<const unsigned*>(blocks)[2 * block + bit / 32] >> bit % 32 & 1;
  }

  // False only if the box holds no set cell. One of over two blocks along an axis is not searched.
  TDNN_DEVICE bool may_hold_set_cell(int level, const Box& box) const {
    bool is_long = false;
    int at = level, across[3];
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const int block = unsigned(cell(box.low[a], a)) / kBlockCells;
      across[a] = int(unsigned(cell(box.high[a], a)) / kBlockCells) - block;
      is_long |= unsigned(across[a]) > 1;
      at = at * shape.blocks[a] + block;
    }
    if (is_long) return true;
    const int x = across[0] * shape.blocks[1] * shape.blocks[2], y = across[1] * shape.blocks[2];
    const Index* words = reinterpret_cast<const Index*>(blocks);
    Index found = 0;
    TDNN_UNROLL
    for (int i = 0; i < 8; i++) {
      found |= words[at + (i & 4 ? x : 0) + (i & 2 ? y : 0) + (i & 1 ? across[2] : 0)];
    }
    return found;
  }
};

// Each level covers a box, and a point belongs to the first that holds it.
struct NestedGrids : PackedGrid {
  static constexpr bool kIsBounded = true;

  TDNN_DEVICE Crossing crossing(const Ray& ray, int level) const {
    Crossing t;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      t.narrow(position(ray, 0, level, a), ray.direction[a] * scale(level, a), 0, shape.cells[a]);
    }
    return t;
  }

  // Where the ray first enters a box, and where it last leaves one.
  TDNN_DEVICE Crossing enter(const Ray& ray) const {
    Crossing all{kFarthest, -kFarthest};
    for (int level = 0; level < shape.n_levels; level++) {
      const Crossing t = crossing(ray, level);
      if (t.entry < t.exit) all = {arch::min(all.entry, t.entry), arch::max(all.exit, t.exit)};
    }
    return all;
  }

  // No level before `level` holds the point.
  TDNN_DEVICE bool is_set(const Ray& ray, float t, int level) const {
    for (; level < shape.n_levels; level++) {
      bool is_inside = true;
      float u[3];
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        u[a] = position(ray, t, level, a);
        is_inside &= (u[a] >= 0) & (u[a] <= shape.cells[a]);
      }
      if (!is_inside) continue;
      return is_cell_set(level, {last_at_most(int(u[0]), 0), last_at_most(int(u[1]), 1),
                                 last_at_most(int(u[2]), 2)});
    }
    return false;
  }

  // The first level that the ray touches from `start` to `end`, or -1 if is_set is surely false
  // all the way.
  TDNN_DEVICE int level_to_search(const Ray& ray, float start, float end) const {
    int first = -1;
    for (int level = 0; level < shape.n_levels; level++) {
      float from[3], to[3];
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        from[a] = position(ray, start, level, a);
        to[a] = position(ray, end, level, a);
      }
      const Box box = Box::between(from, to);
      bool touches = true, is_inside = true;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        touches &= !(box.high[a] < 0) & !(box.low[a] > shape.cells[a]);
        is_inside &= (box.low[a] >= 0) & (box.high[a] <= shape.cells[a]);
      }
      if (!touches) continue;
      if (first < 0) first = level;
      if (may_hold_set_cell(level, box)) return first;
      if (is_inside) break;
    }
    return -1;
  }
};

// One level that covers all of space, through a map of contraction.h.
template <class Contraction>
struct ContractedGrid : PackedGrid {
  static constexpr bool kIsBounded = false;

  // Puts the ray into the map's coordinates.
  TDNN_DEVICE Crossing enter(Ray& ray) const {
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float per_cell = 2.f / shape.cells[a];
      ray.origin[a] = position(ray, 0, 0, a) * per_cell - 1;
      ray.direction[a] *= scale(0, a) * per_cell;
    }
    return {};
  }

  TDNN_DEVICE bool is_set(const Ray& ray, float t, int) const {
    float y[3];
    Contraction::at(ray, t, y);
    return is_cell_set(0, {cell(y[0] * shape.cells[0], 0), cell(y[1] * shape.cells[1], 1),
                           cell(y[2] * shape.cells[2], 2)});
  }

  TDNN_DEVICE int level_to_search(const Ray& ray, float start, float end) const {
    Box box = Contraction::bounds(ray, start, end);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      box.low[a] *= shape.cells[a];
      box.high[a] *= shape.cells[a];
    }
    return may_hold_set_cell(0, box) ? 0 : -1;
  }
};

}  // namespace tdnn::kernels
