// What the kernels that hold a level in local memory share.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_operands.h"

namespace tdnn::kernels {

// A core runs one such work-group at a time, so it is as large as devices allow.
struct LocalGridKernel {
  static constexpr int kLanes = arch::kLanes;
  static constexpr int kThreads = 32 * kLanes;
  static constexpr int kMinGroups = 1;
};

// A work-group's column and rows. Neighbouring groups read the same rows at about the same time.
struct LocalShare {
  int column;
  int column_in_level;
  int first_row;
  int end_row;
  Level level;

  // All threads of the work-group must call this.
  TDNN_DEVICE LocalShare(const GridLocalArgs& args, char* local) {
    const int n_columns = args.grid.n_levels * args.columns_per_level;
    column = arch::group() % n_columns;
    column_in_level = column % args.columns_per_level;
    first_row = arch::group() / n_columns * args.rows_per_group;
    end_row = first_row + args.rows_per_group;
    if (end_row > args.grid.n_rows) end_row = args.grid.n_rows;
    level = copy_levels(args.grid.levels, local)[column / args.columns_per_level];
    arch::sync_group();  // a level may need all of local memory
  }
};

// Calls visit(entry, weight) for each corner of the sample's cell.
template <int kDims, class Visit>
TDNN_DEVICE void for_each_corner(const Level& level, const GridShape& shape,
                                 const Sample<kDims>& sample, Visit visit) {
  TDNN_UNROLL
  for (int side = 0; side < 2; side++) {
    const Face<kDims> face(level, shape, sample, side);
    TDNN_UNROLL
    for (int corner = 0; corner < face.kCorners; corner++) {
      visit(face.entry(corner), face.weight(corner));
    }
  }
}

}  // namespace tdnn::kernels
