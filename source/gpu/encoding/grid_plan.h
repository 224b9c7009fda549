// How a grid's levels are shared out among launches, and what each launch is told.
#pragma once

#include <limits>
#include <vector>

#include "gpu/encoding/part.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::gpu {

// Consecutive levels, at most kMaxLevels, that all rows go through before the next ones.
struct Pass {
  int first_level = 0;
  int n_levels = 0;
  Index first_param = 0;
  Index n_params = 0;

  int end_level() const { return first_level + n_levels; }
};

class GridPlan {
 public:
  GridPlan(const EncodingPart& spec, const DeviceInfo& info);

  int n_dims() const { return n_dims_; }
  float scale(int level) const { return levels_[level].scale; }
  int n_features() const { return n_features_; }
  int n_levels() const { return int(levels_.size()); }
  Interpolation interpolation() const { return interpolation_; }

  Pass pass(int first_level, int end_level) const;
  // As many levels at a time as one launch takes.
  std::vector<Pass> slices() const;
  // The active levels of a pass, which may be none. Passes and kernels are chosen as if all were,
  // so that a change in their number compiles nothing.
  Pass active(const Pass& pass) const;

  // The bytes of the table that one pass of look-ups may keep in the last-level cache.
  Index gather_budget() const { return info_.cache_bytes * info_.choices.gather_percent / 100; }
  // Passes whose share of the table, as far as n_rows touch it, stays in the last-level cache.
  std::vector<Pass> gather_passes(Index n_rows, const Pass& slice,
                                  DType table = DType::float32) const;
  std::vector<Pass> scatter_passes(Index n_rows, int first_level) const;
  // These bound the workspace, however few the rows.
  std::vector<Pass> fixed_point_passes() const;

  // Whether it pays to hold these levels in local memory, as that many columns each.
  bool suits_local_memory(const Pass& pass, int columns_per_level, Index n_rows) const;
  // Enough for any level that fits at all.
  int local_bytes() const { return local_bytes_; }
  int local_threads() const;
  // The work-groups that share the rows of each column.
  int groups_per_column(const Pass& pass, int columns_per_level) const;

  kernels::GridShape shape(const PartCall& call) const;

  // `y` stands for the features or for dy. The table starts at the pass's first parameter.
  kernels::GridArgs args(const PartCall& call, const Matrix& y, const Pass& pass, Index first_row,
                         int n_rows) const;

  // In the units of DeviceInfo::max_launch_work.
  double row_work(const Pass& pass) const;

 private:
  std::vector<Pass> passes(Index n_rows, const Pass& levels, Index budget, int param_bytes,
                           int granule) const;

  const DeviceInfo& info_;
  int n_dims_;
  int n_features_;
  Interpolation interpolation_;
  int n_active_levels_;
  bool is_mapped_;
  kernels::InputAxes axes_;
  std::vector<kernels::Level> levels_;
  int local_bytes_ = 0;
};

// Whether `address` suits vectors of that many floats, which are loaded at most four at a time.
bool is_aligned(const float* address, int n_floats);

}  // namespace tdnn::gpu
