// The tiles of a sheet that belong to one part of an encoding, or to one level of a grid.
#pragma once

#include "cpu/simd/tile.h"

namespace tdnn::cpu::TDNN_ISA {

// A tile that the call lacks is null. Parts overwrite their lines of y, and add to dx.
struct PartTiles {
  const float* x;
  const float* v;
  const float* dy;
  const float* dy_first_order;
  float* dx;
  float* y;
  Index pitch;
  int n_rows;
};

// `row` counts from the start of the sheet.
TDNN_INLINE PartTiles part_tiles(const SheetLayout& layout, Lines sheet, int first_input,
                                 int first_output, Index row, int n_rows) {
  const auto at = [&](int first, int i) {
    return first < 0 ? nullptr : sheet.data + (first + i) * sheet.pitch + row;
  };
  return {at(layout.x, first_input),
          at(layout.v, first_input),
          at(layout.dy, first_output),
          at(layout.dy_first_order, first_output),
          at(layout.dx, first_input),
          at(layout.y, first_output),
          sheet.pitch,
          n_rows};
}

}  // namespace tdnn::cpu::TDNN_ISA
