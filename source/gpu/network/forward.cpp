#include "gpu/network/forward.h"

#include <cstdint>

#include "gpu/network/tilings.h"

namespace tdnn::gpu {

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source)
    : ForwardPass(layout, std::move(source), forward_tiling(layout)) {}

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source, const mlp::Tiling& tiling)
    : layout_(layout), source_(std::move(source)), tiling_(tiling) {}

mlp::ForwardShape ForwardPass::shape_of(const Forward& call) const {
  return {layout_.layers, layout_.activation, int(layout_.spec.output_activation),
          access(call.x, layout_.spec.n_inputs), access(call.y, layout_.spec.n_outputs)};
}

// An encoding's x, which is float32, is never paired.
int ForwardPass::access(const Matrix& matrix, int n_columns) const {
  const bool is_paired = layout_.has_tensor_cores() && tiling_.resident &&
                         matrix.dtype != DType::float32 && n_columns % 32 == 0 &&
                         matrix.stride % 8 == 0 &&
                         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
  return layout_.access(matrix, n_columns) | (is_paired ? mlp::kPaired : 0);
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
