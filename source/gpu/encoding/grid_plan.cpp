#include "gpu/encoding/grid_plan.h"

#include <cstdint>

#include "gpu/encoding/launch.h"

namespace tdnn::gpu {
namespace {

constexpr unsigned kPrimes[] = {2654435761u, 805459861u, 3674653429u};
constexpr Index kSectorBytes = 32;

// The rows stream through the cache too, and an H100 keeps a copy of a line in each half of it.
constexpr double kCacheShare = 0.4;

kernels::Level prepare(const GridLevel& level) {
  kernels::Level prepared{level.first_entry, level.scale, level.n_entries, 0, {}};
  if (!level.hashed) prepared.reciprocal = ~0u / level.n_entries;
  unsigned stride = 1;
  for (int d = 0; d < 3; d++) {
    stride *= level.resolution;
    prepared.factors[d] = level.hashed ? kPrimes[d] : stride;
  }
  return prepared;
}

}  // namespace

GridPlan::GridPlan(const EncodingPart& spec, const DeviceInfo& info)
    : spec_(spec), cache_budget_(Index(kCacheShare * double(info.cache_bytes))) {
  for (const GridLevel& level : spec.levels) levels_.push_back(prepare(level));
}

std::vector<Pass> GridPlan::passes(Index n_rows, int bytes_per_param) const {
  const int n_levels = int(levels_.size()), n_features = spec_.count;
  const int levels_per_run = 2 * kernels::kStoreRun / n_features;
  const Index reach = (n_rows << (spec_.n_inputs - 1)) * kSectorBytes;
  const auto footprint = [&](int level) {
    return std::min(reach, Index(levels_[level].n_entries) * n_features * bytes_per_param);
  };

  std::vector<Pass> passes;
  for (int first = 0, end; first < n_levels; first = end) {
    Index bytes = footprint(first);
    for (end = first + 1; end < std::min(n_levels, first + kernels::kMaxLevels); end++) {
      bytes += footprint(end);
      if (bytes > cache_budget_) break;
    }
    // Where possible a pass ends on a whole run of features, which keeps the rows' accesses wide.
    const int whole_runs = end / levels_per_run * levels_per_run;
    if (end < n_levels && whole_runs > first) end = whole_runs;
    const Index first_entry = levels_[first].first_entry;
    const Index end_entry = levels_[end - 1].first_entry + levels_[end - 1].n_entries;
    passes.push_back(
        {first, end - first, first_entry * n_features, (end_entry - first_entry) * n_features});
  }
  return passes;
}

kernels::GridShape GridPlan::shape(const PartCall& call) const {
  return {int(spec_.interpolation), call.dy.data != nullptr, call.v.data != nullptr,
          is_aligned(call.params, spec_.count)};
}

kernels::GridArgs GridPlan::args(const PartCall& call, const Matrix& y, const Pass& pass,
                                 Index first_row, int n_rows) const {
  kernels::GridArgs args{};
  for (int i = 0; i < pass.n_levels; i++) {
    args.levels.at[i] = levels_[pass.first_level + i];
    args.levels.at[i].first_entry -= levels_[pass.first_level].first_entry;
  }
  const int column = pass.first_level * spec_.count;
  args.shape = shape(call);
  args.n_levels = pass.n_levels;
  args.n_features = spec_.count;
  args.n_rows = n_rows;
  args.table = call.params ? call.params + pass.first_param : nullptr;
  args.x = from(call.x, first_row, 0);
  args.v = from(call.v, first_row, 0);
  args.y = from(y, first_row, column);
  args.dy_tangent = from(call.dy_tangent, first_row, column);
  return args;
}

double GridPlan::row_work(const Pass& pass) const {
  return kTableAccessWork * (pass.n_levels << spec_.n_inputs) * std::max(1, spec_.count / 2);
}

std::string shape_type(const kernels::GridShape& shape, const DeviceInfo& info) {
  if (!info.compiles_on_demand) return "Dynamic";
  return "Fixed<" + std::to_string(shape.interpolation) + "," + std::to_string(shape.first_order) +
         "," + std::to_string(shape.second_order) + "," + std::to_string(shape.aligned) + ">";
}

bool is_aligned(const float* address, int n_floats) {
  return reinterpret_cast<std::uintptr_t>(address) % (std::min(n_floats, 4) * sizeof(float)) == 0;
}

}  // namespace tdnn::gpu
