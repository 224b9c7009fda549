// Launches a grid's kernels, a few levels at a time.
#include "gpu/encoding/grid_plan.h"
#include "gpu/encoding/launch.h"

namespace tdnn::gpu {
namespace {

// The workspace of deterministic sums holds the largest term, and from this offset on the sums.
constexpr std::size_t kSumsOffset = 64;

// Longer walks merge more of a ray's samples, but leave fewer threads to hide latency.
constexpr Index kMaxRowsPerThread = 16;
constexpr Index kThreadsPerCore = 4096;

class GridPart final : public Part {
 public:
  GridPart(std::shared_ptr<Device> device, const EncodingPart& spec)
      : kernels_(std::move(device)),
        info_(kernels_.device().info()),
        plan_(spec, info_),
        n_dims_(spec.n_inputs),
        n_features_(spec.count) {}

  void forward(const PartCall& call, const Matrix& y) const override {
    const Kernel& kernel = find(Job::forward, n_features_, call);
    for (const Pass& pass : plan_.passes(call.n_rows)) {
      for_each_range(info_, call.n_rows, 2, plan_.row_work(pass), [&](Index row, int n_rows) {
        kernel.launch(groups_for(2 * n_rows), plan_.args(call, y, pass, row, n_rows), call.stream);
      });
    }
  }

  bool has_input_gradient(const PartCall&) const override {
    return plan_.spec().interpolation != Interpolation::nearest;
  }

  void input_gradient(const PartCall& call, const Matrix& dx, bool add) const override {
    const Kernel& kernel = find(Job::input_gradient, n_features_, call);
    for (const Pass& pass : plan_.passes(call.n_rows)) {
      for_each_range(info_, call.n_rows, 2, plan_.row_work(pass), [&](Index row, int n_rows) {
        const kernels::GridInputGradientArgs args{plan_.args(call, call.dy, pass, row, n_rows),
                                                  from(dx, row, 0), add || pass.first_level > 0};
        kernel.launch(groups_for(2 * n_rows), args, call.stream);
      });
    }
  }

  // Each pass zeroes its own share of the gradient, which is then in the cache for the atomics.
  void parameter_gradient(const PartCall& call, float* dparams, void* workspace) const override {
    for (const Pass& pass : workspace ? deterministic_passes() : plan_.passes(call.n_rows)) {
      float* gradient = dparams + pass.first_param;
      kernels_.device().zero(gradient, pass.n_params * sizeof(float), call.stream);
      if (workspace) {
        scatter_in_fixed_point(call, pass, gradient, workspace);
      } else {
        const bool is_wide = info_.vector_atomics && is_aligned(gradient, n_features_);
        scatter(Job::scatter, is_wide ? std::min(n_features_, 4) : 1, call, pass, gradient, {});
      }
    }
  }

  std::size_t deterministic_workspace_bytes() const override {
    Index most = 0;
    for (const Pass& pass : deterministic_passes()) most = std::max(most, pass.n_params);
    return kSumsOffset + most * sizeof(long long);
  }

 private:
  enum class Job { forward, input_gradient, scatter, fixed_point_scatter, fixed_point_to_float };

  std::vector<Pass> deterministic_passes() const {
    return plan_.passes(GridPlan::kAnyRows, sizeof(long long));
  }

  // `width` is the number of features that one thread takes.
  void scatter(Job job, int width, const PartCall& call, const Pass& pass, float* gradient,
               const kernels::FixedPointSums& fixed_point) const {
    const Kernel& kernel = find(job, width, call);
    const Index threads_per_row = 2 * pass.n_levels * n_features_ / width;
    const double row_work = plan_.row_work(pass);
    for_each_range(info_, call.n_rows, threads_per_row, row_work, [&](Index row, int n_rows) {
      const Index rows_per_thread =
          std::clamp(n_rows * threads_per_row / (kThreadsPerCore * info_.n_cores), Index(1),
                     kMaxRowsPerThread);
      const kernels::GridScatterArgs args{plan_.args(call, call.dy, pass, row, n_rows), gradient,
                                          fixed_point, int(rows_per_thread)};
      kernel.launch(groups_for(divide_up(n_rows, rows_per_thread) * threads_per_row), args,
                    call.stream);
    });
  }

  void scatter_in_fixed_point(const PartCall& call, const Pass& pass, float* gradient,
                              void* workspace) const {
    kernels::FixedPointSums fixed_point{nullptr, static_cast<unsigned*>(workspace), n_dims_};
    while (Index(1) << (fixed_point.headroom - n_dims_) < call.n_rows) fixed_point.headroom++;
    kernels_.device().zero(workspace, kSumsOffset + pass.n_params * sizeof(long long), call.stream);
    scatter(Job::fixed_point_scatter, 1, call, pass, gradient, fixed_point);
    fixed_point.sums = static_cast<long long*>(workspace) + kSumsOffset / sizeof(long long);
    scatter(Job::fixed_point_scatter, 1, call, pass, gradient, fixed_point);
    find(Job::fixed_point_to_float, 1, {})
        .launch(groups_for(divide_up(pass.n_params, 4)),
                kernels::FixedPointArgs{fixed_point, gradient, pass.n_params}, call.stream);
  }

  const Kernel& find(Job job, int width, const PartCall& call) const {
    const kernels::GridShape shape = plan_.shape(call);
    const int key = (int(job) * 16 + width) * 8 + shape.first_order * 4 + shape.second_order * 2 +
                    shape.aligned;
    const int local_bytes = job == Job::fixed_point_to_float ? 0 : sizeof(kernels::Levels);
    return kernels_.get(key, local_bytes, [&] { return name(job, std::to_string(width), shape); });
  }

  KernelName name(Job job, const std::string& width, const kernels::GridShape& shape) const {
    const auto type = [&](const std::string& kernel, const std::string& argument) {
      return kernel + "<" + std::to_string(n_dims_) + "," + argument + "," +
             shape_type(shape, info_) + ">";
    };
    switch (job) {
      case Job::forward: return {"encoding/grid_forward.h", type("GridForward", width)};
      case Job::input_gradient:
        return {"encoding/grid_input_gradient.h", type("GridInputGradient", width)};
      case Job::scatter:
        return {"encoding/grid_scatter.h", type("GridScatter", "FloatSink<" + width + ">")};
      case Job::fixed_point_scatter:
        return {"encoding/grid_scatter.h", type("GridScatter", "FixedPointSink")};
      default: return {"encoding/fixed_point.h", "FixedPointToFloat"};
    }
  }

  KernelMemo kernels_;
  const DeviceInfo& info_;
  GridPlan plan_;
  int n_dims_;
  int n_features_;
};

}  // namespace

std::unique_ptr<Part> make_grid_part(std::shared_ptr<Device> device, const EncodingPart& spec) {
  return std::make_unique<GridPart>(std::move(device), spec);
}

}  // namespace tdnn::gpu
