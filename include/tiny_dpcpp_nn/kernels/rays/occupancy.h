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
    n_levels = levels;
    for (int i = 0; i < 3; i++) {
      cells[i] = sizes[i];
      blocks[i] = (sizes[i] + kBlockCells - 1) / kBlockCells;
    }
    const Index n_bits = levels * blocks[0] * blocks[1] * blocks[2] * 64;
    a.require(n_bits > 0 && n_bits <= Index(1) << 31 && (sizes[0] | sizes[1] | sizes[2]) < 1 << 24,
              "binaries must have from 1 to 2^31 cells, counted in whole blocks of 4 x 4 x 4");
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

  // The nearest cell, even to a NaN. So a point on the far wall belongs to the last.
  TDNN_DEVICE int cell(float position, int axis) const {
    const float above = position > 0 ? position : 0, last = shape.cells[axis] - 1;
    return int(above < last ? above : last);
  }

  // The number of the bit of the cell nearest to a position. It has no branch, so that a CPU can
  // find several in one vector.
  TDNN_DEVICE int bit_at(int level, const float (&position)[3]) const {
    int block = level, bit = 0;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const unsigned at = cell(position[a], a);
      block = block * shape.blocks[a] + at / kBlockCells;
      bit = bit * kBlockCells + at % kBlockCells;
    }
    return block * 64 + bit;
  }

  TDNN_DEVICE bool is_bit_set(unsigned bit) const {
    return reinterpret_cast<const unsigned*>(blocks)[bit / 32] >> bit % 32 & 1;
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

  // Of the ray's point at t, or -1 if the level does not hold it.
  TDNN_DEVICE int find_bit(const Ray& ray, float t, int level) const {
    bool is_inside = true;
    float u[3];
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      u[a] = position(ray, t, level, a);
      is_inside &= (u[a] >= 0) & (u[a] <= shape.cells[a]);
    }
    const int bit = bit_at(level, u);
    return is_inside ? bit : -1;
  }

  // No level before `level` holds the point, and `bit` is what find_bit gave for that level.
  TDNN_DEVICE bool is_set(const Ray& ray, float t, int level, int bit) const {
    while (bit < 0 && ++level < shape.n_levels) bit = find_bit(ray, t, level);
    return bit >= 0 && is_bit_set(bit);
  }

  // Round the ray from `start` to `end`.
  static TDNN_DEVICE Box bounds(const Ray& ray, float start, float end) {
    return Box::between({ray.at(start, 0), ray.at(start, 1), ray.at(start, 2)},
                        {ray.at(end, 0), ray.at(end, 1), ray.at(end, 2)});
  }

  // The first level that those bounds touch, or -1 if is_set is surely false within them.
  TDNN_DEVICE int level_to_search(const Box& bounds) const {
    int first = -1;
    for (int level = 0; level < shape.n_levels; level++) {
      Box box;
      bool touches = true, is_inside = true;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        box.low[a] = (bounds.low[a] - frames[6 * level + a]) * scale(level, a);
        box.high[a] = (bounds.high[a] - frames[6 * level + a]) * scale(level, a);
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

  TDNN_DEVICE int find_bit(const Ray& ray, float t, int) const {
    float y[3];
    Contraction::at(ray, t, y);
    return bit_at(0, {y[0] * shape.cells[0], y[1] * shape.cells[1], y[2] * shape.cells[2]});
  }

  TDNN_DEVICE bool is_set(const Ray&, float, int, int bit) const { return is_bit_set(bit); }

  TDNN_DEVICE Box bounds(const Ray& ray, float start, float end) const {
    Box box = Contraction::bounds(ray, start, end);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      box.low[a] *= shape.cells[a];
      box.high[a] *= shape.cells[a];
    }
    return box;
  }

  TDNN_DEVICE int level_to_search(const Box& box) const {
    return may_hold_set_cell(0, box) ? 0 : -1;
  }
};

}  // namespace tdnn::kernels
