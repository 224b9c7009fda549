#include "gpu/network/forward.h"

#include "gpu/network/tilings.h"

namespace tdnn::gpu {

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source)
    : ForwardPass(layout, std::move(source), forward_tiling(layout)) {}

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source, const mlp::Tiling& tiling)
    : layout_(layout), source_(std::move(source)), tiling_(tiling) {}

mlp::ForwardShape ForwardPass::shape_of(const Forward& call) const {
  return {layout_.layers, layout_.activation, int(layout_.spec.output_activation),
          layout_.access(call.x, layout_.spec.n_inputs),
          layout_.access(call.y, layout_.spec.n_outputs)};
}

const Kernel& ForwardPass::kernel_for(const mlp::ForwardShape& shape) const {
  return kernels_.get(shape, [&]() -> const Kernel& {
    KernelName name = layout_.intel_kernel("mlp::IntelForward", tiling_.resident, shape);
    if (layout_.info().compiles_on_demand) {
      name = {source_.header,
              "mlp::Forward<" + layout_.fixed_config(tiling_, shape) + "," + source_.type + ">"};
    }
    return layout_.device->kernel(
        name, layout_.kernel_shape(tiling_, forward_local_bytes(layout_, tiling_), false));
  });
}

}  // namespace tdnn::gpu
