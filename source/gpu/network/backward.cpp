#include "gpu/network/backward.h"

#include <algorithm>

namespace tdnn::gpu {
namespace {

// The records of one launch. Longer launches waste less time on starting and on their slabs.
constexpr Index kMaxRecordBytes = Index(512) << 20;
// A dy of up to this size is read by each sub-group sooner than a kernel is launched for it.
constexpr Index kMaxOwnBytes = 8 << 10;
// Reading a larger one twice takes longer than the launches of a second attempt.
constexpr Index kMaxRereadBytes = 12 << 20;
// The gradient of an encoding with up to this many inputs touches few sectors anyway.
constexpr int kMaxUncollectedInputs = 4;
constexpr Index kUnscaleBytes = 256;  // for that factor, and for Attempt::overflowed
constexpr Index kSampledRows = 509;   // from which a scale is guessed

Index bytes_of(const Matrix& matrix, Index n_rows, int n_columns) {
  return (matrix.stride ? n_rows : 1) * n_columns * (matrix.dtype == DType::float32 ? 4 : 2);
}

mlp::RecordLayout record_of(const mlp::BackwardShape& shape) {
  return {shape.layers, true, shape.stashes_derivatives()};
}

}  // namespace

struct BackwardPass::Plan {
  mlp::BackwardShape shape;
  mlp::Tiling tiling;
  Index group_rows, n_groups, launch_rows;
  Index packed_bytes, stash_bytes;  // the stash of a wide kernel is its records
  int n_slabs;
  bool slabs_are_shared = false;
  mlp::PanelTiling panels;  // of the wide kernel
  int n_panels = 0;
  // Offsets in the workspace, which begins with the maxima.
  std::size_t unscale, packed, stash, slabs, end;
};

// The first segment runs forward, and then the rest and the first run backward.
struct BackwardPass::Segments {
  ForwardPass forward;
  BackwardPass first, rest;

  // The calls of the rest and of the first, given the activations and their gradient in between.
  static std::array<NetworkBackward, 2> calls(const NetworkBackward& call, Matrix a, Matrix da) {
    NetworkBackward later = call, earlier = call;
    later.x = a;
    later.dx = earlier.dy = da;
    return {later, earlier};
  }
};

BackwardPass::BackwardPass(const NetworkLayout& layout, NetworkSource source)
    : layout_(layout), source_(std::move(source)) {
  if (layout.chooses_wide_backward()) return;
  if (const auto both = layout.split(layout.planner->segment_bytes(layout))) {
    segments_.reset(new Segments{ForwardPass(both->first, source_),
                                 BackwardPass(both->first, source_), BackwardPass(both->second)});
  }
}

BackwardPass::~BackwardPass() = default;

BackwardPass::Plan BackwardPass::plan_for(const NetworkBackward& call) const {
  const bool second_order = call.v.data;
  Plan plan;
  plan.shape = {layout_.layers,
                layout_.activation,
                layout_.output_activation,
                layout_.access(call.x, layout_.spec.n_inputs),
                layout_.access(call.dy, layout_.spec.n_outputs),
                layout_.access(call.v, layout_.spec.n_inputs),
                second_order ? layout_.access(call.dy_first_order, layout_.spec.n_outputs) : 0,
                layout_.access(call.dx, layout_.spec.n_inputs),
                second_order ? layout_.access(call.dv, layout_.spec.n_inputs) : 0,
                second_order ? layout_.access(call.ddy, layout_.spec.n_outputs) : 0,
                call.dparams != nullptr};
  plan.tiling = layout_.planner->backward_tiling(layout_, plan.shape);
  plan.shape.dx |= layout_.collected(call.dx, layout_.spec.n_inputs, plan.tiling,
                                     backward_local_bytes(layout_, plan.tiling));
  plan.group_rows =
      plan.tiling.sub_groups * plan.tiling.tiles * layout_.tile_rows / plan.shape.order();
  const DeviceInfo& info = layout_.info();
  plan.n_groups = std::min(
      divide_up(call.n_rows, plan.group_rows),
      divide_up(info.n_groups(plan.tiling.min_groups) * info.choices.backward_percent, 100));
  plan.tiling.ring ? plan_records(plan, call) : plan_slabs(plan, call);

  plan.unscale = mlp::kScaledMatrices * mlp::kMaxima * sizeof(float);
  plan.packed = plan.unscale + kUnscaleBytes;
  plan.stash = plan.packed + aligned_bytes(plan.packed_bytes);
  plan.slabs = plan.stash + plan.stash_bytes;
  plan.end = plan.slabs + Index(plan.n_slabs) * layout_.layers.slab_floats() * sizeof(float);
  return plan;
}

// Gives one to the input and then to dy, as far as they fit. Local memory is busy enough here that
// whole tiles come faster from the cache.
void BackwardPass::plan_buffers(Plan& plan, const NetworkBackward& call,
                                const mlp::Encoded& encoded) const {
  mlp::BackwardShape& shape = plan.shape;
  if (shape.order() == 2) return;
  const auto fits = [&] {
    const Index bytes =
        backward_local_bytes(layout_, plan.tiling) + added_bytes(plan.tiling, shape);
    return layout_.planner->has_room(layout_, plan.tiling, bytes);
  };
  const auto unless_whole = [&](int access, const Matrix& matrix, int n_columns) {
    return access & mlp::kWholeTiles ? 0 : layout_.buffered_row_bytes(matrix, n_columns);
  };
  shape.buffered_x = encoded.x.data ? layout_.buffered_row_bytes(encoded.x, source_.n_encoded)
                                    : unless_whole(shape.x, call.x, layout_.spec.n_inputs);
  shape.rereads_x = shape.buffered_x && encoded.dx.data;
  if (!fits()) shape.buffered_x = shape.rereads_x = 0;
  if (layout_.spec.n_outputs <= 16) {  // with more, the kernel would spill
    shape.buffered_dy = unless_whole(shape.dy, call.dy, layout_.spec.n_outputs);
    if (!fits()) shape.buffered_dy = 0;
  }
  // With no grid, nothing writes the network's own dx, and the encoding's can have its room.
  if (encoded.dx.data && !call.x.data && source_.n_encoded > kMaxUncollectedInputs) {
    shape.dx |= mlp::kCollected;
    if (!fits()) shape.dx &= ~mlp::kCollected;
  }
}

// Each work-group sums its own rows' weight gradients.
void BackwardPass::plan_slabs(Plan& plan, const NetworkBackward& call) const {
  const mlp::Layers& layers = layout_.layers;
  const mlp::Tiling& tiling = plan.tiling;
  const Index slot_rows = tiling.sub_groups * tiling.tiles * layout_.tile_rows;
  const Index stash_bytes = (!tiling.kept + plan.shape.stashes_derivatives()) * slot_rows *
                            layers.n_hidden * layout_.width * 2;
  const Index slab_bytes = Index(layers.slab_floats()) * sizeof(float);
  const int splits = call.dparams ? tiling.splits(layers.hidden_tiles) : 0;
  plan.n_groups = std::clamp<Index>(kMaxScratchBytes / (stash_bytes + splits * slab_bytes + 1), 1,
                                    plan.n_groups);
  plan.launch_rows =
      layout_.rows_per_launch(4 * plan.shape.order(), plan.n_groups, plan.group_rows);
  plan.packed_bytes = tiling.resident ? 0 : layout_.packed_room(true);
  plan.stash_bytes = plan.n_groups * stash_bytes;

  // Slabs that are written again and again should stay in the cache, which sharing them allows.
  plan.n_slabs = int(plan.n_groups * splits);
  const Index cached_slabs = std::max<Index>(1, layout_.info().cache_bytes / 32 / slab_bytes);
  plan.slabs_are_shared = layout_.planner->shares_slabs() && !call.deterministic &&
                          tiling.held_panels < layers.n_panels() && plan.n_slabs > cached_slabs;
  if (plan.slabs_are_shared) plan.n_slabs = int(cached_slabs);
}

// A second kernel sums them, after each launch of the first.
void BackwardPass::plan_records(Plan& plan, const NetworkBackward& call) const {
  const Index group_bytes =
      Index(record_of(plan.shape).n_tiles()) * plan.tiling.sub_groups * layout_.tile_rows * 32;
  plan.n_groups = std::clamp<Index>(kMaxRecordBytes / group_bytes, 1, plan.n_groups);
  plan.launch_rows =
      layout_.rows_per_launch(4 * plan.shape.order(), plan.n_groups, plan.group_rows);
  plan.packed_bytes = mlp::StripLayout::backward(plan.shape).n_bytes();
  plan.stash_bytes = plan.n_groups * group_bytes;
  plan.n_slabs = 0;
  if (!call.dparams) return;

  const Index n_waves = std::max<Index>(1, kMaxRecordBytes / plan.stash_bytes);
  plan.launch_rows = std::min(plan.launch_rows, n_waves * plan.n_groups * plan.group_rows);
  const Index n_sets = divide_up(std::min(plan.launch_rows, call.n_rows), plan.group_rows);
  plan.stash_bytes = n_sets * group_bytes;
  plan.panels = layout_.planner->panel_tiling(layout_);
  for (int layer = 0; layer <= layout_.layers.n_hidden; layer++) {
    plan.n_panels += plan.panels.n_panels(layout_.layers, layer);
  }
  const Index n_running = layout_.info().n_groups(plan.panels.min_groups);
  plan.n_slabs = int(std::clamp<Index>(n_running / plan.n_panels, 1, n_sets));
}

void BackwardPass::sum_records(const Plan& plan, const mlp::BackwardArgs& args,
                               void* stream) const {
  const Index n_sets = divide_up(args.pass.end_row - args.pass.first_row, plan.group_rows);
  const mlp::RecordGradientsArgs sums{
      record_of(plan.shape),   args.stash,    int(n_sets * plan.tiling.sub_groups),
      plan.shape.order() == 2, plan.n_panels, args.slabs,
      args.slabs_are_set};
  layout_.planner->panel_kernel(layout_, plan.panels)
      .launch(plan.n_slabs * plan.n_panels, sums, stream);
}

std::size_t BackwardPass::workspace_bytes(const NetworkBackward& call) const {
  if (call.n_rows == 0) return 0;
  if (!segments_ || call.v.data) return plan_for(call).end;
  const auto [later, earlier] =
      Segments::calls(call, layout_.between(nullptr), layout_.between(nullptr));
  return kUnscaleBytes + 2 * layout_.between_bytes(call.n_rows) +
         std::max({segments_->forward.workspace_bytes(), segments_->rest.workspace_bytes(later),
                   segments_->first.workspace_bytes(earlier)});
}

// Only where dy is large or would not stay cached, and weight gradients show an overflow.
// Beside the traffic of records, a second read is small.
bool BackwardPass::guesses_scale(const Plan& plan, const NetworkBackward& call) const {
  return layout_.dtype == DType::float16 && !call.v.data && call.dparams && !plan.tiling.ring &&
         bytes_of(call.dy, call.n_rows, layout_.spec.n_outputs) >
             std::clamp(layout_.info().cache_bytes / 2, kMaxOwnBytes, kMaxRereadBytes);
}

// If this launches a kernel, that also zeroes the slabs that are given.
mlp::Scaling BackwardPass::find_scaling(const NetworkBackward& call, mlp::Attempt attempt,
                                        float* slabs, int n_floats, const Context& context) const {
  if (layout_.dtype != DType::float16) return {};
  const NetworkSpec& spec = layout_.spec;
  if (!call.v.data && bytes_of(call.dy, call.n_rows, spec.n_outputs) <= kMaxOwnBytes) {
    return {nullptr, 0, nullptr, call.dy.stride ? int(call.n_rows) : 1};
  }
  mlp::MaximaArgs args{call.n_rows,
                       call.dy,
                       call.v,
                       call.dy_first_order,
                       spec.n_outputs,
                       spec.n_inputs,
                       static_cast<float*>(context.workspace),
                       slabs,
                       n_floats,
                       attempt};
  if (attempt.is_guess()) {
    const Index step = call.n_rows / kSampledRows | 1;  // odd, so as to meet every part of a ray
    args.n_rows = divide_up(call.n_rows, step);
    args.dy.stride *= step;
  }
  return layout_.find_maxima(args, context.stream);
}

void BackwardPass::launch(const NetworkBackward& call, const Context& context,
                          const mlp::Encoded& encoded) const {
  if (call.n_rows > 0) return launch(call, context, encoded, {});
  const std::size_t n_bytes = layout_.spec.n_params() * sizeof(float);
  if (call.dparams) layout_.device->zero(call.dparams, n_bytes, context.stream);
}

void BackwardPass::launch_segments(const NetworkBackward& call, const Context& whole,
                                   const mlp::Encoded& encoded, Joints joints) const {
  if (!joints.unscale) joints.unscale = static_cast<float*>(whole.workspace);
  const std::size_t bytes = layout_.between_bytes(call.n_rows);
  const Matrix a = layout_.between(after(kUnscaleBytes, whole).workspace);
  const Matrix da = layout_.between(after(kUnscaleBytes + bytes, whole).workspace);
  const Context context = after(kUnscaleBytes + 2 * bytes, whole);
  const auto [later, earlier] = Segments::calls(call, a, da);
  segments_->forward.launch({call.n_rows, call.params, call.x, a}, context, encoded);
  segments_->rest.launch(later, context, {}, {joints.unscale, true, joints.has_later});
  segments_->first.launch(earlier, context, encoded, {joints.unscale, joints.has_earlier, true});
}

void BackwardPass::launch(const NetworkBackward& call, const Context& context,
                          const mlp::Encoded& encoded, Joints joints) const {
  if (segments_ && !call.v.data) return launch_segments(call, context, encoded, joints);
  void* const stream = context.stream;
  Plan plan = plan_for(call);
  plan_buffers(plan, call, encoded);
  const bool has_relus = layout_.spec.activation == Activation::relu;
  if (joints.has_earlier) plan.shape.dx |= mlp::kScaled | (has_relus ? mlp::kMasked : 0);
  if (joints.has_later) plan.shape.dy |= mlp::kScaled;
  if (joints.has_later && has_relus) plan.shape.output_activation = int(Activation::none);
  char* const workspace = static_cast<char*>(context.workspace);
  if (plan.tiling.ring) {
    layout_.pack(call.params, workspace + plan.packed, mlp::StripLayout::backward(plan.shape),
                 stream);
  } else if (!plan.tiling.resident) {
    plan.packed = layout_.place_packed(workspace + plan.packed, true) - workspace;
    layout_.pack(call.params, workspace + plan.packed, true, stream,
                 layout_.narrow_backward_reader());
  }
  // A source adds some terms to its input's gradient, which a second attempt would add again.
  if (!guesses_scale(plan, call) || encoded.dx.data || joints.unscale) {
    return run(plan, call, encoded, joints, {}, context);
  }
  int* const overflowed = reinterpret_cast<int*>(workspace + plan.unscale + sizeof(float));
  for (int is_second : {false, true})
    run(plan, call, encoded, {}, {overflowed, is_second}, context);
}

void BackwardPass::run(const Plan& plan, const NetworkBackward& call, const mlp::Encoded& encoded,
                       Joints joints, mlp::Attempt attempt, const Context& context) const {
  const Kernel& kernel = kernels_.get(as_array(plan.shape), [&]() -> const Kernel& {
    return layout_.planner->backward_kernel(layout_, plan.tiling, plan.shape, source_.name);
  });
  void* const stream = context.stream;
  char* const workspace = static_cast<char*>(context.workspace);
  float* const slabs = reinterpret_cast<float*>(workspace + plan.slabs);
  const int n_shared = plan.slabs_are_shared ? int((plan.end - plan.slabs) / sizeof(float)) : 0;
  const mlp::Scaling scaling = joints.has_later
                                   ? mlp::Scaling{nullptr, 0, joints.unscale}
                                   : find_scaling(call, attempt, slabs, n_shared, context);
  if (n_shared && !scaling.maxima) layout_.device->zero(slabs, n_shared * sizeof(float), stream);
  mlp::BackwardArgs args{plan.shape,
                         {0, 0, layout_.own(call.params), workspace + plan.packed, call.x,
                          layout_.spec.input_padding, encoded},
                         call.dy,
                         call.v,
                         call.dy_first_order,
                         call.dx,
                         call.dv,
                         call.ddy,
                         scaling,
                         workspace + plan.stash,
                         joints.has_earlier && !joints.has_later
                             ? joints.unscale
                             : reinterpret_cast<float*>(workspace + plan.unscale),
                         slabs,
                         std::max(plan.n_slabs, 1),
                         plan.slabs_are_shared,
                         attempt};
  for (Index& row = args.pass.first_row; row < call.n_rows; row += plan.launch_rows) {
    args.pass.end_row = std::min(row + plan.launch_rows, call.n_rows);
    kernel.launch(plan.n_groups, args, stream);
    if (plan.n_panels) sum_records(plan, args, stream);
    args.slabs_are_set = true;
  }
  if (call.dparams) {
    layout_.reduce(slabs, plan.n_slabs, args.unscale, call.dparams, stream, attempt);
  }
}

}  // namespace tdnn::gpu
