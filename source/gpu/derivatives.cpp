// Plans the kernels of kernels/mlp/derivatives/.
#include "tiny_dpcpp_nn/derivatives.h"

#include <algorithm>
#include <cmath>

#include "gpu/functions.h"
#include "gpu/network/layout.h"
#include "tiny_dpcpp_nn/kernels/mlp/derivatives/args.h"

namespace tdnn::gpu {
namespace {

namespace derivatives = kernels::derivatives;
using derivatives::kPanelTiles, derivatives::kParts, derivatives::kSubGroups;

// A very deep or wide network gets fewer work-groups rather than more scratch memory than this.
constexpr Index kMaxDerivativeBytes = Index(256) << 20;
// What is left of a core's local memory is its first-level cache, which should hold the weights.
constexpr int kWeightCacheBytes = 24 << 10;
constexpr std::size_t kMaximaBytes = mlp::kScaledMatrices * mlp::kMaxima * sizeof(float);

struct DerivativesPlan {
  derivatives::Shape shape;
  bool is_backward;
  int held_tiles;  // that pass between layers in registers, or 0
  int local_bytes, groups_per_core;
  Index group_rows, n_groups;
  Index scratch_bytes;  // of a sub-group
  // Offsets in the workspace, which begins with the maxima of x and of dy.
  std::size_t unscale, packed, scratch, slabs, end;
};

class GpuDerivatives final : public Derivatives {
 public:
  explicit GpuDerivatives(const NetworkLayout& layout) : layout_(layout) {}

  std::size_t workspace_bytes(const DerivativesForward& call, int) const override {
    return plan_for(call, call.y, nullptr).end;
  }
  std::size_t workspace_bytes(const DerivativesBackward& call, int) const override {
    return plan_for(call, call.dy, &call).end;
  }

  void forward(const DerivativesForward& call, const Context& context) const override {
    check(call, layout_.spec.n_inputs, {call.y});
    if (call.n_rows == 0) return;
    const DerivativesPlan plan = plan_for(call, call.y, nullptr);
    launch(plan, call, prepare(plan, call, call.y, context), context.stream);
  }

  void backward(const DerivativesBackward& call, const Context& context) const override {
    check(call, layout_.spec.n_inputs, {call.dy, call.dx});
    if (call.n_rows == 0) {
      const std::size_t n_bytes = layout_.spec.n_params() * sizeof(float);
      if (call.dparams) layout_.device->zero(call.dparams, n_bytes, context.stream);
      return;
    }
    const DerivativesPlan plan = plan_for(call, call.dy, &call);
    derivatives::Args args = prepare(plan, call, call.dy, context);
    args.dx = parts(call.dx);
    args.y_scaling =
        find_maxima(call, call.dy, layout_.spec.n_outputs,
                    static_cast<char*>(context.workspace) + kMaximaBytes, context.stream);
    launch(plan, call, args, context.stream);
    if (call.dparams) {
      layout_.reduce(args.slabs, int(plan.n_groups), args.unscale, call.dparams, context.stream);
    }
  }

 private:
  static derivatives::Parts<Matrix> parts(const Expansion& e) {
    return {e.values, e.first, e.second};
  }

  // A direction's columns are aligned only if those of every direction are.
  derivatives::Parts<int> access(const Expansion& e, int n_columns) const {
    const int mask = n_columns % 4 ? mlp::kPresent | mlp::kFloat32 : ~0;
    return {layout_.access(e.values, n_columns), layout_.access(e.first, n_columns) & mask,
            layout_.access(e.second, n_columns) & mask};
  }

  bool is_on_demand() const { return layout_.info().policy == Policy::nvidia; }

  // `backward` is null for a forward call.
  DerivativesPlan plan_for(const DerivativesCall& call, const Expansion& y,
                           const DerivativesBackward* backward) const {
    const DeviceInfo& info = layout_.info();
    const mlp::Layers& layers = layout_.layers;
    DerivativesPlan plan{};
    derivatives::Shape& shape = plan.shape;
    shape.layers = layers;
    shape.activation = layout_.activation;
    shape.output_activation = layout_.output_activation;
    shape.order = call.order;
    shape.x = access(call.x, layers.n_inputs);
    shape.y = access(y, layers.n_outputs);
    plan.is_backward = backward;
    const int n_passed = shape.passed_tiles(backward);
    plan.held_tiles = is_on_demand() && n_passed <= (backward ? 4 : 8) ? n_passed : 0;

    const int tile_bytes = kParts * layout_.tile_rows * 32;  // with all its parts
    Index n_stored = plan.held_tiles ? 0 : 2 * n_passed;
    plan.groups_per_core = backward || plan.held_tiles > 4 ? 1 : 2;
    if (backward) {
      shape.dx = access(backward->dx, layers.n_inputs);
      shape.dparams = backward->dparams != nullptr;
      plan.local_bytes = 2 * kPanelTiles * kSubGroups * tile_bytes;
      const int layer_bytes = layers.hidden_tiles * kSubGroups * tile_bytes;
      const int spare =
          plan.held_tiles ? info.max_local_bytes - plan.local_bytes - kWeightCacheBytes : 0;
      shape.kept_layers = std::clamp(spare / layer_bytes, 0, layers.n_hidden);
      plan.local_bytes += shape.kept_layers * layer_bytes;
      n_stored += Index(layers.n_hidden - shape.kept_layers) * layers.hidden_tiles;
    } else if (!is_on_demand()) {
      plan.groups_per_core = std::max(1, info.sub_groups_per_core / 2 / kSubGroups);
    }
    plan.scratch_bytes = n_stored * tile_bytes;

    const Index slab_bytes = shape.dparams ? Index(layers.slab_floats()) * sizeof(float) : 0;
    const Index group_bytes = kSubGroups * plan.scratch_bytes;
    plan.group_rows = kSubGroups * layout_.tile_rows;
    plan.n_groups = std::max<Index>(
        1, std::min({divide_up(call.n_rows, plan.group_rows), info.n_groups(plan.groups_per_core),
                     kMaxDerivativeBytes / (group_bytes + slab_bytes + 1)}));
    plan.unscale = 2 * kMaximaBytes;
    plan.packed = plan.unscale + 256;
    plan.scratch = plan.packed + aligned_bytes(layout_.packed_bytes(backward));
    plan.slabs = plan.scratch + plan.n_groups * group_bytes;
    plan.end = plan.slabs + plan.n_groups * slab_bytes;
    return plan;
  }

  const Kernel& kernel_for(const DerivativesPlan& plan) const {
    return kernels_[plan.is_backward].get(as_array(plan.shape), [&]() -> const Kernel& {
      const std::string pass = plan.is_backward ? "Backward" : "Forward";
      KernelName name{"mlp/derivatives/intel.h",
                      "derivatives::Intel" + pass + "<" + layout_.unit() + ">"};
      name.plan =
          "layers pass through " + std::string(plan.held_tiles ? "registers" : "scratch memory");
      if (is_on_demand()) {
        const int block_tiles = plan.held_tiles && !plan.is_backward ? 2 : 4;
        const std::array sizes{block_tiles, plan.held_tiles, plan.groups_per_core};
        name.header = "mlp/derivatives/backward.h";
        name.type = "derivatives::" + pass + "<derivatives::Config<" + layout_.unit() + "," +
                    fields(sizes) + ",Fixed<" + fields(plan.shape) + ">>>";
      } else {
        name.constants = constants_of(plan.shape);
      }
      const bool is_xmx =
          !layout_.has_tensor_cores() && layout_.info().matrix_unit != MatrixUnit::plain;
      return layout_.device->kernel(name, {kSubGroups * layout_.n_lanes, plan.local_bytes, is_xmx});
    });
  }

  mlp::Scaling find_maxima(const DerivativesCall& call, const Expansion& e, int n_columns,
                           char* maxima, void* stream) const {
    if (layout_.dtype != DType::float16) return {};
    return layout_.find_maxima(
        {call.n_rows, e.first, e.values, e.second, n_columns * call.n_directions, n_columns,
         reinterpret_cast<float*>(maxima)},
        stream);
  }

  // Launches what comes before either kernel.
  derivatives::Args prepare(const DerivativesPlan& plan, const DerivativesCall& call,
                            const Expansion& y, const Context& context) const {
    const NetworkSpec& spec = layout_.spec;
    char* const workspace = static_cast<char*>(context.workspace);
    layout_.pack(call.params, workspace + plan.packed, plan.is_backward, context.stream);
    derivatives::Args args{};
    args.shape = plan.shape;
    args.n_directions = call.n_directions;
    args.packed = workspace + plan.packed;
    args.input_padding = spec.input_padding;
    args.x = parts(call.x);
    args.y = parts(y);
    if (call.x.first.data) {
      args.x_scaling = find_maxima(call, {{}, call.x.first, call.x.second}, spec.n_inputs,
                                   workspace, context.stream);
    }
    // Each derivative of a sharp activation is larger than the last by its factor.
    args.headroom = std::ilogb(std::clamp(spec.factor_of(spec.activation), 1.f, 1024.f)) / 2;
    args.scratch = workspace + plan.scratch;
    args.scratch_bytes = plan.scratch_bytes;
    args.unscale = reinterpret_cast<float*>(workspace + plan.unscale);
    args.slabs = reinterpret_cast<float*>(workspace + plan.slabs);
    return args;
  }

  void launch(const DerivativesPlan& plan, const DerivativesCall& call, derivatives::Args args,
              void* stream) const {
    const Kernel& kernel = kernel_for(plan);
    const int n_passes = (plan.is_backward ? 4 : 1) * kParts * call.n_directions;
    const Index step = layout_.rows_per_launch(n_passes, plan.n_groups, plan.group_rows);
    for (; args.first_row < call.n_rows; args.first_row += step) {
      args.end_row = std::min(args.first_row + step, call.n_rows);
      kernel.launch(plan.n_groups, args, stream);
      args.slabs_are_set = true;
    }
  }

  NetworkLayout layout_;
  KernelsByShape<derivatives::Shape> kernels_[2];
};

}  // namespace

std::unique_ptr<Derivatives> make_derivatives(std::shared_ptr<Device> device,
                                              const NetworkSpec& spec, DType dtype) {
  return std::make_unique<GpuDerivatives>(NetworkLayout(std::move(device), spec, dtype));
}

}  // namespace tdnn::gpu
