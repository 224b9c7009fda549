#include "gpu/network/forward.h"

#include <cstdint>

namespace tdnn::gpu {

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source)
    : ForwardPass(layout, std::move(source), layout.planner->forward_tiling(layout)) {}

ForwardPass::ForwardPass(const NetworkLayout& layout, KernelName source, const mlp::Tiling& tiling)
    : layout_(layout), source_(std::move(source)), tiling_(tiling) {}

mlp::ForwardShape ForwardPass::shape_of(const Forward& call, const mlp::Encoded& encoded) const {
  const int n_inputs = layout_.spec.n_inputs;
  // An encoding's tiles are never paired.
  const int x = encoded.x.data ? layout_.access(call.x, n_inputs) : access(call.x, n_inputs);
  return {layout_.layers, layout_.activation, layout_.output_activation, x,
          access(call.y, layout_.spec.n_outputs)};
}

int ForwardPass::access(const Matrix& matrix, int n_columns) const {
  const bool is_paired = layout_.planner->pairs_tiles() && tiling_.resident &&
                         matrix.dtype != DType::float32 && n_columns % 32 == 0 &&
                         matrix.stride % 8 == 0 &&
                         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
  return layout_.access(matrix, n_columns) | (is_paired ? mlp::kPaired : 0);
}

const Kernel& ForwardPass::kernel_for(const mlp::ForwardShape& shape) const {
  return kernels_.get(shape, [&]() -> const Kernel& {
    return layout_.planner->forward_kernel(layout_, tiling_, shape, source_);
  });
}

}  // namespace tdnn::gpu
