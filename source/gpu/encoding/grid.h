// A grid on a GPU. grid_kernels.cpp names its kernels, and the other grid_*.cpp launch them.
#pragma once

#include <optional>

#include "gpu/encoding/grid_plan.h"
#include "gpu/encoding/launch.h"

namespace tdnn::gpu {

class Grid final : public Part {
 public:
  // The most rows whose features are held as WordColumns at once, so that they stay in the cache.
  static constexpr Index kMaxWordRows = 1 << 18;

  Grid(std::shared_ptr<Device> device, const EncodingPart& spec);

  const GridPlan& plan() const { return plan_; }

  std::size_t forward_workspace_bytes(Index n_rows, DType dtype) const override;
  void forward(const PartCall& call, const Matrix& y) const override;

  Index n_slopes() const override;

  // The type of the words in which the features of `dtype` are best computed from local memory, if
  // they are.
  std::optional<DType> word_type(Index n_rows, DType dtype) const;
  // Computes a pass's features from local memory, into the workspace.
  kernels::WordColumns forward_to_words(const PartCall& call, const Pass& pass, DType word_type,
                                        Index first_row, int n_rows) const;

  bool has_input_gradient() const override {
    return plan_.interpolation() != Interpolation::nearest;
  }
  void input_gradient(const PartCall& call, const Matrix& dx, bool add) const override;

  std::size_t gradient_workspace_bytes(bool deterministic) const override;
  void parameter_gradient(const PartCall& call, float* dparams, bool deterministic) const override;

 private:
  enum class Job {
    forward,
    local_forward,
    words_to_rows,
    input_gradient,
    from_slopes,
    scatter_scalars,
    scatter_vectors,
    scatter_pairs,
    local_scatter,
    fixed_point_scatter,
    fixed_point_to_float,
  };

  const Kernel& kernel(Job job, const PartCall& call = {}) const;
  KernelName kernel_name(Job job, const kernels::GridShape& shape) const;

  int columns_per_level(DType word_type) const;
  Pass slice_from(int first_level) const;
  // Launches a kernel whose Args are a GridLocalArgs and `rest`.
  template <class Args, class... Rest>
  void launch_local(Job job, const PartCall& call, const Pass& whole, int columns_per_level,
                    Index first_row, int n_rows, const Rest&... rest) const {
    const Kernel& local_kernel = kernel(job, call);
    const Pass pass = plan_.active(whole);
    if (pass.n_levels == 0) return;
    const Index rows_per_group =
        divide_up(n_rows, plan_.groups_per_column(pass, columns_per_level));
    const Args args{{plan_.args(call, call.dy, pass, first_row, n_rows), columns_per_level,
                     int(rows_per_group)},
                    rest...};
    const Index n_groups = divide_up(n_rows, rows_per_group) * pass.n_levels * columns_per_level;
    local_kernel.launch(n_groups, args, call.stream);
  }

  // Writes J v to `y` if the call has a v, and otherwise dx from dy, which `y` then is.
  void from_slopes(const PartCall& call, const Matrix& y, const Matrix& dx, bool add) const;
  void forward_from_global_memory(const PartCall& call, const Matrix& y) const;
  void forward_from_local_memory(const PartCall& call, const Matrix& y, DType word_type) const;

  int n_local_levels(Index n_rows) const;
  bool may_join_rays(Index n_rows, int n_local, const Pass& next) const;
  void scatter_in_local_memory(const PartCall& call, const Pass& pass, float* gradient,
                               int* n_summed) const;
  void scatter_in_fixed_point(const PartCall& call, const Pass& pass, float* gradient) const;
  void scatter(Job job, const PartCall& call, const Pass& pass, float* gradient,
               const kernels::FixedPointSums& fixed_point, const int* n_summed = nullptr) const;
  float* zeroed(float* dparams, const Pass& pass, void* stream) const;

  KernelMemo kernels_;
  const DeviceInfo& info_;
  GridPlan plan_;
};

// The last template argument of a grid kernel.
std::string shape_type(const kernels::GridShape& shape, const DeviceInfo& info);

}  // namespace tdnn::gpu
