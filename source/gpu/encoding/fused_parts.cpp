#include "gpu/encoding/fused_parts.h"

#include <numeric>

#include "gpu/encoding/launch.h"

namespace tdnn::gpu {
namespace {

int bits_of(float value) { return as_array(value)[0]; }

}  // namespace

FusedParts::FusedParts(const NetworkLayout& network, const EncodingSpec& encoding)
    : n_inputs_(encoding.n_inputs), can_run_(network.info().policy == Policy::nvidia) {
  for (const EncodingPart& part : encoding.parts) add(part);
  EncodingPart padding;
  padding.kind = EncodingKind::constant;
  padding.first_output = network.spec.n_inputs;
  padding.count = network.spec.padded_inputs() - network.spec.n_inputs;
  padding.offset = network.spec.input_padding;
  add(padding);
}

void FusedParts::add(const EncodingPart& part) {
  if (part.n_outputs() == 0) return;
  kernels::FusedPart fused{};
  fused.kind = int(part.kind);
  fused.first_column = part.first_output;
  fused.end_column = part.first_output + part.n_outputs();
  if (part.kind == EncodingKind::grid) {
    if (parts_.empty() || parts_.back().kind != fused.kind) parts_.push_back(fused);
    parts_.back().end_column = fused.end_column;
    return;
  }
  fused.count = part.count;
  fused.granule = std::gcd(kernels::kStoreRun,
                           std::gcd(part.first_output, features_per_input(part.kind, part.count)));
  fused.scale_bits = bits_of(part.scale);
  fused.offset_bits = bits_of(part.offset);
  const kernels::InputAxes axes = axes_of(part);
  for (int d = 0; d < std::min(part.n_inputs, 3); d++) {
    fused.inputs[d] = part.first_input + axes.at[d].input;
    can_run_ &= axes.at[d].low == 0 && axes.at[d].factor == 1;
  }
  has_formulas_ |= part.kind != EncodingKind::constant;
  parts_.push_back(fused);
}

KernelName FusedParts::source(kernels::FusedShape shape, const std::string& grids) const {
  shape.n_inputs = n_inputs_;
  std::string parts = "FixedParts<Fixed<" + fields(shape) + ">";
  for (const kernels::FusedPart& part : parts_) parts += ",PartOf<" + fields(part) + ">";
  return {"encoding/grid_sources.h", "EncodedSource<" + parts + ">," + grids + ">"};
}

}  // namespace tdnn::gpu
