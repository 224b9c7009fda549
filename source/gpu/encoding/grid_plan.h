// How a grid's levels are shared out among launches, and what each launch is told.
#pragma once

#include <limits>
#include <vector>

#include "gpu/encoding/part.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::gpu {

// The multiply-adds that take as long as one access to a table that misses the cache.
constexpr double kTableAccessWork = 20000;

// Consecutive levels that one launch takes through all rows.
struct Pass {
  int first_level;
  int n_levels;
  Index first_param;
  Index n_params;
};

class GridPlan {
 public:
  static constexpr Index kAnyRows = std::numeric_limits<int>::max();

  GridPlan(const EncodingPart& spec, const DeviceInfo& info);

  const EncodingPart& spec() const { return spec_; }

  // Passes whose share of the table, as far as n_rows touch it, stays in the last-level cache.
  std::vector<Pass> passes(Index n_rows, int bytes_per_param = sizeof(float)) const;

  kernels::GridShape shape(const PartCall& call) const;

  // `y` stands for the features or for dy. The table starts at the pass's first parameter.
  kernels::GridArgs args(const PartCall& call, const Matrix& y, const Pass& pass, Index first_row,
                         int n_rows) const;

  // In the units of DeviceInfo::max_launch_work.
  double row_work(const Pass& pass) const;

 private:
  EncodingPart spec_;
  std::vector<kernels::Level> levels_;
  Index cache_budget_;
};

// The last template argument of a grid kernel.
std::string shape_type(const kernels::GridShape& shape, const DeviceInfo& info);

// Whether `address` suits vectors of that many floats, which are loaded at most four at a time.
bool is_aligned(const float* address, int n_floats);

}  // namespace tdnn::gpu
