// Launches the kernels that sum a grid's parameter gradient.
#include <utility>

#include "gpu/encoding/grid.h"

namespace tdnn::gpu {
namespace {

// The workspace of deterministic sums holds the largest term, and from this offset on the sums.
// That of other sums holds only n_summed.
constexpr std::size_t kSumsOffset = 64;

// Threads with more rows merge more of a ray's samples, but leave fewer threads to hide latency.
constexpr Index kMaxRowsPerThread = 16;
constexpr Index kThreadsPerCore = 4096;

}  // namespace

std::size_t Grid::gradient_workspace_bytes(bool deterministic) const {
  if (!deterministic) return info_.vector_atomics ? kSumsOffset : 0;
  Index most = 0;
  for (const Pass& pass : plan_.fixed_point_passes()) most = std::max(most, pass.n_params);
  return kSumsOffset + most * sizeof(long long);
}

void Grid::parameter_gradient(const PartCall& call, float* dparams, bool deterministic) const {
  if (deterministic) {
    for (const Pass& pass : plan_.fixed_point_passes()) {
      float* gradient = zeroed(dparams, pass, call.stream);
      if (pass.first_level > 0 && plan_.active(pass).n_levels == 0) continue;
      scatter_in_fixed_point(call, pass, gradient);
    }
    return;
  }
  const int n_local = n_local_levels(call.n_rows);
  std::vector<Pass> passes = plan_.scatter_passes(call.n_rows, n_local);
  int* n_summed = nullptr;
  if (!passes.empty() && may_join_rays(call.n_rows, n_local, passes[0])) {
    n_summed = static_cast<int*>(call.workspace);
    passes[0] = plan_.pass(0, passes[0].end_level());
  } else if (n_local) {
    const Pass pass = plan_.pass(0, n_local);
    scatter_in_local_memory(call, pass, zeroed(dparams, pass, call.stream), nullptr);
  }
  for (const Pass& pass : passes) {
    float* gradient = zeroed(dparams, pass, call.stream);
    if (n_summed) scatter_in_local_memory(call, plan_.pass(0, n_local), gradient, n_summed);
    Job job = Job::scatter_scalars;
    if (info_.vector_atomics && is_aligned(gradient, plan_.n_features())) {
      const bool can_pair =
          plan_.n_features() == 2 && is_aligned(gradient, 4) && pass.n_params < ~0u;
      job = can_pair ? Job::scatter_pairs : Job::scatter_vectors;
    }
    scatter(job, call, pass, gradient, {}, std::exchange(n_summed, nullptr));
  }
}

// Each pass zeroes its own share of the gradient, which is then in the cache for the atomics.
float* Grid::zeroed(float* dparams, const Pass& pass, void* stream) const {
  device_->zero(dparams + pass.first_param, pass.n_params * sizeof(float), stream);
  return dparams + pass.first_param;
}

// As many of the first levels as local memory pays for.
int Grid::n_local_levels(Index n_rows) const {
  int n = info_.choices.local_scatter ? plan_.slices()[0].n_levels : 0;
  while (n > 0 && !plan_.suits_local_memory(plan_.pass(0, n), plan_.n_features(), n_rows)) n--;
  return n;
}

// Whether those levels join the next pass if the rows lie along rays, which only the device knows.
// That is known to gain only with vector atomics, and among the many cells of three inputs or more.
bool Grid::may_join_rays(Index n_rows, int n_local, const Pass& next) const {
  if (n_local == 0 || !info_.vector_atomics || plan_.n_dims() < 3) return false;
  const bool is_one_launch = n_rows <= most_rows(info_, 1, plan_.row_work(plan_.pass(0, n_local)));
  return is_one_launch && plan_.active(next).n_levels > 0 &&
         next.end_level() <= kernels::kMaxLevels;
}

void Grid::scatter_in_local_memory(const PartCall& call, const Pass& pass, float* gradient,
                                   int* n_summed) const {
  for_each_range(
      call.n_rows, most_rows(info_, 1, plan_.row_work(pass)), [&](Index row, int n_rows) {
        launch_local<kernels::GridLocalScatterArgs>(Job::local_scatter, call, pass,
                                                    plan_.n_features(), row, n_rows, gradient,
                                                    n_summed, plan_.scale(pass.end_level() - 1));
      });
}

void Grid::scatter(Job job, const PartCall& call, const Pass& whole, float* gradient,
                   const kernels::FixedPointSums& fixed_point, const int* n_summed) const {
  const Kernel& scatter_kernel = kernel(job, call);
  const Pass pass = plan_.active(whole);
  if (pass.n_levels == 0) return;
  const bool has_vectors = job == Job::scatter_vectors || job == Job::scatter_pairs;
  const Index threads_per_entry =
      has_vectors ? divide_up(plan_.n_features(), 4) : plan_.n_features();
  const Index threads_per_row = 2 * pass.n_levels * threads_per_entry;
  const Index most = most_rows(info_, threads_per_row, plan_.row_work(pass));
  for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
    const Index rows_per_thread = std::clamp<Index>(
        n_rows * threads_per_row / info_.n_groups(kThreadsPerCore), 1, kMaxRowsPerThread);
    const kernels::GridScatterArgs args{plan_.args(call, call.dy, pass, row, n_rows), gradient,
                                        fixed_point, int(rows_per_thread), n_summed};
    const Index n_threads = divide_up(n_rows, rows_per_thread) * threads_per_row;
    scatter_kernel.launch(groups_for(n_threads), args, call.stream);
  });
}

void Grid::scatter_in_fixed_point(const PartCall& call, const Pass& pass, float* gradient) const {
  kernels::FixedPointSums fixed_point{nullptr, static_cast<unsigned*>(call.workspace), 0};
  while (Index(1) << fixed_point.headroom < call.n_rows << plan_.n_dims()) fixed_point.headroom++;
  device_->zero(call.workspace, kSumsOffset + pass.n_params * sizeof(long long), call.stream);
  scatter(Job::fixed_point_scatter, call, pass, gradient, fixed_point);
  fixed_point.sums = static_cast<long long*>(call.workspace) + kSumsOffset / sizeof(long long);
  scatter(Job::fixed_point_scatter, call, pass, gradient, fixed_point);
  kernel(Job::fixed_point_to_float)
      .launch(groups_for(divide_up(pass.n_params, 4)),
              kernels::FixedPointArgs{fixed_point, gradient, pass.n_params}, call.stream);
}

}  // namespace tdnn::gpu
