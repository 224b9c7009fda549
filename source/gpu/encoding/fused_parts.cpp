#include "gpu/encoding/fused_parts.h"

#include <numeric>

#include "gpu/encoding/launch.h"

namespace tdnn::gpu {
namespace {

// Each tile has code of its own, which a driver takes time to compile.
constexpr int kMaxSpecializedTiles = 16;
constexpr int kMaxStagedTiles = 8;

// Nothing where the sub-groups have no registers for 32 rows, or the work-group no room.
std::optional<mlp::Tiling> staged_tiling(const NetworkLayout& network) {
  mlp::Tiling tiling = network.planner->forward_tiling(network);
  if (!tiling.warp_groups || network.width != 64 || network.layers.in_tiles(0) > kMaxStagedTiles)
    return {};
  tiling.tiles = 2;
  tiling.stage_bytes = tiling.tiles * mlp::kBlockBytes;
  tiling.prefetch = true;
  if (!network.planner->has_room(network, tiling, forward_local_bytes(network, tiling))) return {};
  return tiling;
}

int bits_of(float value) { return as_array(value)[0]; }

}  // namespace

FusedParts::FusedParts(const NetworkLayout& network, const EncodingSpec& encoding)
    : n_inputs_(encoding.n_inputs),
      n_tiles_(network.layers.in_tiles(0)),
      is_specialized_(network.info().policy == Policy::intel) {
  for (const EncodingPart& part : encoding.parts) add(part);
  EncodingPart padding;
  padding.kind = EncodingKind::constant;
  padding.first_output = network.spec.n_inputs;
  padding.count = network.spec.padded_inputs() - network.spec.n_inputs;
  padding.offset = network.spec.input_padding;
  add(padding);
  const bool shares_work = has(EncodingKind::spherical_harmonics) || has(EncodingKind::one_blob);
  if (shares_work && !has(EncodingKind::grid)) staged_ = staged_tiling(network);
  if (!is_specialized_) return;
  const bool has_source = !network.planner->forward_tiling(network).ring;  // wide kernels have none
  can_run_ &= has_source && n_tiles_ <= kMaxSpecializedTiles && specialized();
}

std::optional<kernels::SpecializedEncoding> FusedParts::specialized() const {
  kernels::SpecializedEncoding encoding{};
  int n_slots = 1;
  for (const kernels::FusedPart& part : parts_) {
    const int slot = part.kind == int(EncodingKind::spherical_harmonics) ? 0 : n_slots++;
    if (slot == kernels::kSpecializedSlots || encoding.parts[slot].end_column) return {};
    encoding.parts[slot] = part;
  }
  return encoding;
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

NetworkSource FusedParts::source(kernels::FusedShape shape) const {
  shape.n_inputs = n_inputs_;
  shape.n_tiles = n_tiles_;
  if (is_specialized_) {
    kernels::SpecializedEncoding encoding = *specialized();
    encoding.shape = shape;
    const auto constants = as_array(encoding);
    return {{"", "", {constants.begin(), constants.end()}}, n_inputs_};
  }
  std::string parts = "FixedParts<Fixed<" + fields(shape) + ">";
  for (const kernels::FusedPart& part : parts_) parts += ",PartOf<" + fields(part) + ">";
  return {{"encoding/network_source.h", "EncodedSource<" + parts + ">>"}, n_inputs_};
}

NetworkSource FusedParts::forward_source(kernels::FusedShape shape) const {
  const NetworkSource plain = source(shape);
  if (!staged_ || shape.keeps_all) return plain;
  return {
      {"encoding/staged_source.h", "StagedSource<" + plain.name.type + ">"}, n_inputs_, staged_};
}

bool FusedParts::has(EncodingKind kind) const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [&](const kernels::FusedPart& part) { return part.kind == int(kind); });
}

}  // namespace tdnn::gpu
