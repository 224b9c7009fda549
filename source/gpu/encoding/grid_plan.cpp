#include "gpu/encoding/grid_plan.h"

#include <cstdint>

#include "gpu/encoding/launch.h"

namespace tdnn::gpu {
namespace {

constexpr unsigned kPrimes[] = {2654435761u, 805459861u, 3674653429u};
constexpr Index kSectorBytes = 32;

// The multiply-adds that take as long as one access to a table that misses the cache.
constexpr double kTableAccessWork = 2000;

// A level in local memory is filled or emptied once by each work-group. That pays if the group then
// visits each entry this often, and has this many rows for each thread.
constexpr double kLocalVisitsPerEntry = 2;
constexpr double kLocalRowsPerThread = 2;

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

Index local_bytes_of(const kernels::Level& level) {
  return std::max<Index>(sizeof(kernels::Levels), Index(level.n_entries) * 4);
}

}  // namespace

GridPlan::GridPlan(const EncodingPart& spec, const DeviceInfo& info)
    : info_(info),
      n_dims_(spec.n_inputs),
      n_features_(spec.count),
      interpolation_(spec.interpolation),
      n_active_levels_(spec.n_active_levels),
      is_mapped_(!spec.axes.empty()),
      axes_(axes_of(spec)) {
  for (const GridLevel& level : spec.levels) {
    const Index bytes = local_bytes_of(levels_.emplace_back(prepare(level)));
    if (bytes <= info.max_local_bytes) local_bytes_ = std::max(local_bytes_, int(bytes));
  }
}

Pass GridPlan::pass(int first_level, int end_level) const {
  const Index first = levels_[first_level].first_entry;
  const Index end = levels_[end_level - 1].first_entry + levels_[end_level - 1].n_entries;
  return {first_level, end_level - first_level, first * n_features_, (end - first) * n_features_};
}

Pass GridPlan::active(const Pass& whole) const {
  if (n_active_levels_ <= whole.first_level) return {whole.first_level, 0, whole.first_param, 0};
  return pass(whole.first_level, std::min(whole.end_level(), n_active_levels_));
}

std::vector<Pass> GridPlan::slices() const { return passes(0, pass(0, n_levels()), 0, 0, 1); }

// Where they can, these end on a whole run of features, which keeps the rows' accesses wide.
std::vector<Pass> GridPlan::gather_passes(Index n_rows, const Pass& slice, DType table) const {
  return passes(n_rows, slice, gather_budget(), table == DType::float32 ? 4 : 2,
                2 * kernels::kStoreRun / n_features_);
}

std::vector<Pass> GridPlan::scatter_passes(Index n_rows, int first_level) const {
  if (first_level == n_levels()) return {};
  return passes(n_rows, pass(first_level, n_levels()),
                info_.cache_bytes * info_.choices.scatter_percent / 100, sizeof(float), 1);
}

std::vector<Pass> GridPlan::fixed_point_passes() const {
  return passes(std::numeric_limits<int>::max(), pass(0, n_levels()),
                info_.cache_bytes * info_.choices.scatter_percent / 100, sizeof(long long), 1);
}

std::vector<Pass> GridPlan::passes(Index n_rows, const Pass& levels, Index budget, int param_bytes,
                                   int granule) const {
  const Index reach = (n_rows << (n_dims_ - 1)) * kSectorBytes;
  const auto footprint = [&](int level) {
    return std::min(reach, Index(levels_[level].n_entries) * n_features_ * param_bytes);
  };
  std::vector<Pass> passes;
  for (int first = levels.first_level, end; first < levels.end_level(); first = end) {
    Index bytes = footprint(first);
    for (end = first + 1; end < std::min(levels.end_level(), first + kernels::kMaxLevels); end++) {
      bytes += footprint(end);
      if (bytes > budget) break;
    }
    if (end < levels.end_level() && end - end % granule > first) end -= end % granule;
    passes.push_back(pass(first, end));
  }
  return passes;
}

bool GridPlan::suits_local_memory(const Pass& pass, int columns_per_level, Index n_rows) const {
  const Index rows_per_group = n_rows / groups_per_column(pass, columns_per_level);
  const Index n_visits =
      interpolation_ == Interpolation::nearest ? rows_per_group : rows_per_group << n_dims_;
  const auto first = levels_.begin() + pass.first_level;
  return rows_per_group >= kLocalRowsPerThread * local_threads() &&
         std::all_of(first, first + pass.n_levels, [&](const kernels::Level& level) {
           return local_bytes_of(level) <= local_bytes_ &&
                  n_visits >= kLocalVisitsPerEntry * level.n_entries;
         });
}

int GridPlan::local_threads() const {
  return info_.matrix_unit == MatrixUnit::tensor_cores ? 1024 : 512;
}

int GridPlan::groups_per_column(const Pass& pass, int columns_per_level) const {
  return std::max(1, int(info_.n_groups(1)) / (pass.n_levels * columns_per_level));
}

kernels::GridShape GridPlan::shape(const PartCall& call) const {
  return {int(interpolation_),
          call.dy.data != nullptr,
          call.v.data != nullptr,
          call.copy.data || is_aligned(call.params, n_features_),
          is_mapped_,
          call.slopes.data && !call.dy.data && !call.v.data,
          int(call.slopes.dtype),
          int(call.copy.dtype),
          false,
          false};
}

kernels::GridArgs GridPlan::args(const PartCall& call, const Matrix& y, const Pass& pass,
                                 Index first_row, int n_rows) const {
  kernels::GridArgs args{};
  for (int i = 0; i < pass.n_levels; i++) {
    args.levels.at[i] = levels_[pass.first_level + i];
    args.levels.at[i].first_entry -= levels_[pass.first_level].first_entry;
  }
  const int column = pass.first_level * n_features_;

  args.axes = axes_;
  args.n_levels = active(pass).n_levels;
  args.n_features = n_features_;
  args.n_rows = n_rows;
  const Matrix table = call.copy.data ? call.copy : Matrix{const_cast<float*>(call.params)};
  args.table = from({table.data, 1, table.dtype}, pass.first_param, 0).data;
  args.x = from(call.x, first_row, 0);
  args.v = from(call.v, first_row, 0);
  args.y = from(y, first_row, column);
  args.dy_tangent = from(call.dy_tangent, first_row, column);
  const Index first_pair = pass.first_level * kernels::slope_pairs(n_dims_, n_features_);
  const Matrix pairs{call.slopes.data, 2, call.slopes.dtype};
  args.slopes = {static_cast<char*>(from(pairs, first_pair * call.n_rows + first_row, 0).data),
                 call.n_rows};
  return args;
}

double GridPlan::row_work(const Pass& pass) const {
  return kTableAccessWork * (pass.n_levels << n_dims_) * std::max(1, n_features_ / 2);
}

bool is_aligned(const float* address, int n_floats) {
  return reinterpret_cast<std::uintptr_t>(address) % (std::min(n_floats, 4) * sizeof(float)) == 0;
}

}  // namespace tdnn::gpu
