// A grid on a GPU. grid_kernels.cpp names its kernels, and the other grid_*.cpp launch them.
#pragma once

#include "gpu/encoding/grid_plan.h"
#include "gpu/encoding/launch.h"
#include "gpu/network/layout.h"

namespace tdnn::gpu {

class Grid final : public Part {
 public:
  // How a call looks its features up.
  struct Gather {
    DType word_type;  // of WordColumns, if it writes those
    Index word_rows;  // that they hold at once, or 0 if it writes rows
    bool is_local;    // whether it reads the levels from local memory
    bool casts;       // whether it reads a 16-bit copy of the table
  };

  Grid(std::shared_ptr<Device> device, const EncodingPart& spec);

  const GridPlan& plan() const { return plan_; }

  std::size_t forward_workspace_bytes(Index n_rows, DType dtype) const override;
  void forward(const PartCall& call, const Matrix& y) const override;

  Index n_slopes() const override;

  // For features of `dtype`. Words are written where that pays, or in any case if `wants_words`.
  Gather gather(Index n_rows, DType dtype, bool keeps_slopes, bool wants_words = false) const;
  // The most rows of one launch.
  Index most_gathered(const Pass& slice) const {
    return most_rows(info_, 2 * slice.n_levels, plan_.row_work(slice));
  }
  // Whether the rows read each entry so often that a 16-bit copy of the table pays.
  bool is_worth_casting(Index n_rows) const;
  // The workspace holds that copy, and then the words.
  std::size_t workspace_bytes(const Gather& how, Index n_rows) const;
  PartCall with_copy(PartCall call, DType dtype) const;
  kernels::WordColumns forward_to_words(const PartCall& call, const Gather& how, const Pass& slice,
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
    forward_to_words,
    cast,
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
  KernelName kernel_name(Job job) const;

  int columns_per_level(DType word_type) const;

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
  // Writes `words` if there are any, and otherwise y.
  void look_up(const PartCall& call, const Pass& slice, const Matrix& y,
               const kernels::WordColumns& words, Index first_row, int n_rows) const;

  int n_local_levels(Index n_rows) const;
  bool may_join_rays(Index n_rows, int n_local, const Pass& next) const;
  void scatter_in_local_memory(const PartCall& call, const Pass& pass, float* gradient,
                               int* n_summed) const;
  void scatter_in_fixed_point(const PartCall& call, const Pass& pass, float* gradient) const;
  void scatter(Job job, const PartCall& call, const Pass& pass, float* gradient,
               const kernels::FixedPointSums& fixed_point, const int* n_summed = nullptr) const;
  float* zeroed(float* dparams, const Pass& pass, void* stream) const;

  std::shared_ptr<Device> device_;
  KernelMemo<std::pair<Job, decltype(as_array(kernels::GridShape{}))>> kernels_;
  const DeviceInfo& info_;
  GridPlan plan_;
};

}  // namespace tdnn::gpu
