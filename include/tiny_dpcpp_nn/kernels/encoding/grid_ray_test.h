// Which kernel sums the gradient of a grid's first levels. GridScatter is the faster along rays,
// whose samples share their atomics, and GridLocalScatter otherwise. Only the device knows the
// rows, so the host launches both, and each comes to the same answer here.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/lanes.h"
#include "tiny_dpcpp_nn/kernels/encoding/grid_cell.h"

namespace tdnn::kernels {

// Whether most of a few rows lie within half a cell of the next. All threads of the work-group must
// call this, before they use `local`.
template <int kDims>
TDNN_DEVICE bool follows_rays(const RayTest& test, const GridArgs& grid, const GridShape& shape,
                              char* local) {
  int& n_near = *reinterpret_cast<int*>(local);
  if (arch::sub_group() == 0) {
    // An odd stride does not keep meeting the ends of rays.
    const Index row = ((test.n_rows / arch::kLanes - 2) | 1) * arch::lane();
    bool is_near = true;
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) {
      const InputAxis axis = axis_of(grid, shape, d);
      const float step = coordinate(test.x, row + 1, axis) - coordinate(test.x, row, axis);
      is_near &= arch::abs(step) * test.scale < 0.5f;
    }
    const unsigned votes = arch::ballot(is_near);
    if (arch::lane() == 0) n_near = arch::count_bits(votes);
  }
  arch::sync_group();
  const bool is_most = 2 * n_near > arch::kLanes;
  arch::sync_group();
  return is_most;
}

}  // namespace tdnn::kernels
