#include "gpu/network/backward.h"

#include <algorithm>

namespace tdnn::gpu {
namespace {

// A very deep or wide network gets fewer work-groups rather than more scratch memory than this.
constexpr Index kMaxScratchBytes = Index(256) << 20;

}  // namespace

struct BackwardPass::Plan {
  mlp::BackwardShape shape;
  mlp::Tiling tiling;
  Index group_rows, n_groups;
  int n_slabs;
  bool slabs_are_shared;
  // Offsets in the workspace, which begins with the maxima.
  std::size_t unscale, packed, stash, slabs, end;
};

BackwardPass::Plan BackwardPass::plan_for(const NetworkBackward& call) const {
  const DeviceInfo& info = layout_.info();
  const mlp::Layers& layers = layout_.layers;
  const bool second_order = call.v.data;
  Plan plan;
  plan.shape = {
      layers,
      layout_.activation,
      layout_.output_activation,
      layout_.access(call.x, layout_.spec.n_inputs),
      layout_.access(call.dy, layout_.spec.n_outputs),
      layout_.access(call.v, layout_.spec.n_inputs),
      second_order ? layout_.access(call.dy_first_order, layout_.spec.n_outputs) : 0,
      layout_.access(call.dx, layout_.spec.n_inputs),
      second_order ? layout_.access(call.dv, layout_.spec.n_inputs) : 0,
      second_order ? layout_.access(call.ddy, layout_.spec.n_outputs) : 0,
      call.dparams != nullptr,
      layout_.dtype == DType::float16 && (second_order || call.dy.dtype == DType::float32)};
  const mlp::Tiling& tiling = plan.tiling = layout_.planner->backward_tiling(layout_, plan.shape);

  const Index staged_rows = tiling.sub_groups * tiling.tiles * layout_.tile_rows;
  const Index stash_bytes = (!tiling.kept + plan.shape.stashes_derivatives()) * staged_rows *
                            layers.n_hidden * layout_.width * 2;
  const Index slab_bytes = Index(layers.slab_floats()) * sizeof(float);
  const int splits = call.dparams ? tiling.splits(layers.hidden_tiles) : 0;
  plan.group_rows = staged_rows / (second_order ? 2 : 1);
  plan.n_groups = std::max<Index>(
      1, std::min({divide_up(call.n_rows, plan.group_rows), Index(info.n_cores) * tiling.min_groups,
                   kMaxScratchBytes / (stash_bytes + splits * slab_bytes + 1)}));

  // Slabs that are written again and again should stay in the cache, which sharing them allows.
  plan.n_slabs = int(plan.n_groups * splits);
  const Index cached_slabs = std::max<Index>(1, info.cache_bytes / 32 / slab_bytes);
  plan.slabs_are_shared = layout_.planner->shares_slabs() && !call.deterministic &&
                          tiling.held_panels < layers.n_panels() && plan.n_slabs > cached_slabs;
  if (plan.slabs_are_shared) plan.n_slabs = int(cached_slabs);

  plan.unscale = mlp::kScaledMatrices * mlp::kMaxima * sizeof(float);
  plan.packed = plan.unscale + 256;
  plan.stash =
      plan.packed + (tiling.resident ? 0 : divide_up(layout_.packed_bytes(true), 256) * 256);
  plan.slabs = plan.stash + plan.n_groups * stash_bytes;
  plan.end = plan.slabs + plan.n_slabs * slab_bytes;
  return plan;
}

std::size_t BackwardPass::workspace_bytes(const NetworkBackward& call) const {
  return call.n_rows ? plan_for(call).end : 0;
}

const Kernel& BackwardPass::kernel_for(const Plan& plan) const {
  return kernels_.get(plan.shape, [&]() -> const Kernel& {
    return layout_.planner->backward_kernel(layout_, plan.tiling, plan.shape, source_);
  });
}

mlp::Scaling BackwardPass::find_maxima(const NetworkBackward& call, float* maxima,
                                       void* stream) const {
  const NetworkSpec& spec = layout_.spec;
  const Index n_values = call.n_rows * (spec.n_outputs + (call.v.data ? spec.n_inputs : 0));
  const int n_groups =
      int(std::min<Index>(mlp::kMaxima, divide_up(n_values, 16 * mlp::kHelperThreads)));
  layout_.device->kernel({"mlp/scaling.h", "mlp::Maxima"}, {mlp::kHelperThreads, 256})
      .launch(n_groups,
              mlp::MaximaArgs{call.n_rows, call.dy, call.v, call.dy_first_order, spec.n_outputs,
                              spec.n_inputs, maxima},
              stream);
  return {maxima, n_groups, 1};
}

void BackwardPass::launch(const NetworkBackward& call, const Context& context,
                          const mlp::Encoded& encoded) const {
  Device& device = *layout_.device;
  void* const stream = context.stream;
  if (call.n_rows == 0) {
    if (call.dparams) device.zero(call.dparams, layout_.spec.n_params() * sizeof(float), stream);
    return;
  }
  const Plan plan = plan_for(call);
  const Kernel& kernel = kernel_for(plan);
  char* const workspace = static_cast<char*>(context.workspace);
  float* const slabs = reinterpret_cast<float*>(workspace + plan.slabs);

  if (!plan.tiling.resident) layout_.pack(call.params, workspace + plan.packed, true, stream);
  if (plan.slabs_are_shared) device.zero(slabs, plan.end - plan.slabs, stream);
  mlp::BackwardArgs args{
      plan.shape,
      {0, 0, call.params, workspace + plan.packed, call.x, layout_.spec.input_padding, encoded},
      call.dy,
      call.v,
      call.dy_first_order,
      call.dx,
      call.dv,
      call.ddy,
      plan.shape.rescale ? find_maxima(call, reinterpret_cast<float*>(workspace), stream)
                         : mlp::Scaling{nullptr, 0, call.loss_scale},
      workspace + plan.stash,
      reinterpret_cast<float*>(workspace + plan.unscale),
      slabs,
      std::max(plan.n_slabs, 1),
      plan.slabs_are_shared};
  const Index step = layout_.rows_per_launch(call.v.data ? 8 : 4, plan.n_groups, plan.group_rows);
  for (Index& row = args.pass.first_row; row < call.n_rows; row += step) {
    args.pass.end_row = std::min(row + step, call.n_rows);
    kernel.launch(plan.n_groups, args, stream);
    args.slabs_are_set = true;
  }

  if (!call.dparams) return;
  const int lane_width = !layout_.has_tensor_cores() ? 0 : layout_.info().vector_atomics ? 4 : 1;
  device.kernel({"mlp/reduce.h", "mlp::Reduce"}, {mlp::kHelperThreads, mlp::kHelperThreads * 16})
      .launch(layout_.layers.slab_floats() / mlp::kReduceFloats,
              mlp::ReduceArgs{layout_.layers, slabs, plan.n_slabs, lane_width, args.unscale,
                              call.dparams},
              stream);
}

}  // namespace tdnn::gpu
