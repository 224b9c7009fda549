#include "gpu/network/forward.h"

#include <cstdint>

namespace tdnn::gpu {

ForwardPass::ForwardPass(const NetworkLayout& layout, NetworkSource source)
    : layout_(layout), source_(std::move(source)) {
  tiling_ = layout.planner->forward_tiling(layout_);
  // An encoding's inputs are too narrow to keep the memory busy, so each row would be waited for.
  tiling_.prefetch |= source_.n_encoded > 0;
  tiling_ = source_.tiling.value_or(tiling_);
}

std::size_t ForwardPass::workspace_bytes() const {
  if (!tiling_.ring) return tiling_.resident ? 0 : layout_.packed_room(false);
  return mlp::StripLayout::forward(layout_.layers).n_bytes() +
         most_wide_groups() * group_record_bytes();
}

void ForwardPass::pack(const float* params, char* packed, void* stream) const {
  if (tiling_.ring) {
    layout_.pack(params, packed, mlp::StripLayout::forward(layout_.layers), stream);
  } else if (!tiling_.resident) {
    layout_.pack(params, packed, false, stream, tiling_.warp_groups ? layout_.unit(true) : "");
  }
}

Index ForwardPass::group_record_bytes() const {
  const mlp::RecordLayout record{layout_.layers, false, false};
  return Index(record.n_tiles()) * tiling_.sub_groups * layout_.tile_rows * 32;
}

Index ForwardPass::most_wide_groups() const {
  return std::clamp<Index>(kMaxScratchBytes / group_record_bytes(), 1,
                           layout_.info().n_groups(tiling_.min_groups));
}

mlp::ForwardShape ForwardPass::shape_of(const Forward& call, const mlp::Encoded& encoded) const {
  const int n_inputs = layout_.spec.n_inputs, n_outputs = layout_.spec.n_outputs;
  // An encoding's tiles are never paired.
  const int x = encoded.x.data ? layout_.access(call.x, n_inputs) : access(call.x, n_inputs);
  const int local_bytes = forward_local_bytes(layout_, tiling_);
  const int y =
      access(call.y, n_outputs) | layout_.collected(call.y, n_outputs, tiling_, local_bytes);
  int buffer = encoded.x.data ? layout_.buffered_row_bytes(encoded.x, source_.n_encoded)
                              : layout_.buffered_row_bytes(call.x, n_inputs);
  const int added = collected_bytes(tiling_, y, n_outputs) + buffer_bytes(tiling_, buffer);
  if (!layout_.planner->has_room(layout_, tiling_, local_bytes + added)) buffer = 0;
  return {layout_.layers, layout_.activation, layout_.output_activation, x, y, buffer};
}

int ForwardPass::access(const Matrix& matrix, int n_columns) const {
  const bool is_paired = layout_.planner->pairs_tiles() && tiling_.resident && !tiling_.ring &&
                         matrix.dtype != DType::float32 && n_columns % 32 == 0 &&
                         matrix.stride % 8 == 0 &&
                         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
  return layout_.access(matrix, n_columns) | (is_paired ? mlp::kPaired : 0);
}

const Kernel& ForwardPass::kernel_for(const mlp::ForwardShape& shape) const {
  return kernels_.get(as_array(shape), [&]() -> const Kernel& {
    return layout_.planner->forward_kernel(layout_, tiling_, shape, source_.name);
  });
}

}  // namespace tdnn::gpu
