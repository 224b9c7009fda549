#include "gpu/network/forward.h"

#include "gpu/network/tilings.h"

namespace tdnn::gpu {

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source)
    : ForwardPass(layout, std::move(source), forward_tiling(layout)) {}

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source, const mlp::Tiling& tiling)
    : layout_(layout), source_(std::move(source)), tiling_(tiling) {}

mlp::ForwardShape ForwardPass::shape_of(const Forward& call) const {
  return {layout_.layers, layout_.activation, int(layout_.spec.output_activation),
          layout_.access(call.x), layout_.access(call.y)};
}

const Kernel& ForwardPass::kernel_for(const mlp::ForwardShape& shape) const {
  return kernels_.get(shape, [&]() -> const Kernel& {
    KernelName name{"mlp/forward.h", "mlp::Forward<" + layout_.fixed_config(tiling_, shape)};
    if (!layout_.info().compiles_on_demand) {
      name = {"mlp/intel.h", "mlp::IntelForward<" + layout_.unit_and_width() + "," +
                                 std::to_string(tiling_.resident)};
    } else if (!source_.type.empty()) {
      name = {source_.header, name.type + "," + source_.type};
    }
    name.type += ">";
    return layout_.device->kernel(
        name, layout_.kernel_shape(tiling_, forward_local_bytes(layout_, tiling_)));
  });
}

}  // namespace tdnn::gpu
