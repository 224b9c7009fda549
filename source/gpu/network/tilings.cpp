// The tilings for tensor cores are those that measured fastest on an H100.
#include "gpu/network/tilings.h"

#include <algorithm>

namespace tdnn::gpu {
namespace {

constexpr int kReservedLocalBytes = 1024;  // by CUDA, for each work-group
// A kernel that holds gradients has code for each block of weights, which takes time to compile.
constexpr int kMaxUnrolledBlocks = 512;

int groups_that_fit(const DeviceInfo& info, Index local_bytes, int most) {
  return int(
      std::clamp<Index>(info.core_local_bytes / (local_bytes + kReservedLocalBytes), 1, most));
}

struct Candidate {
  int width, teams;
  int tiles, sub_groups, groups;
  int patch_out, patch_in;
  int resident, kept;
  int panels;      // whose gradients fit in the registers
  int partly = 0;  // it also takes networks with more panels than that
  int carried = 0, staggered = 0;
};

// Backward takes the first of these that suits the network and fits on a core. Holding the
// gradients gains most, then keeping the activations, then resident weights.
// clang-format off
constexpr Candidate kBackwardCandidates[] = {
  // width teams tiles sub-groups groups patch resident kept panels partly carried staggered
  {  16,   0,    2,    4,         4,     1, 1, 1,       1,    7},
  {  16,   0,    2,    4,         2,     1, 1, 1,       1,   20},
  {  16,   0,    2,    4,         2,     1, 1, 1,       1,    0,    1},
  {  16,   0,    2,    4,         2,     1, 1, 0,       0,    0,    1},

  {  32,   0,    2,    4,         2,     2, 2, 1,       1,    5},
  {  32,   0,    2,    4,         2,     2, 1, 1,       1,    9},
  {  32,   0,    1,    4,         2,     1, 1, 1,       1,   20},
  {  32,   0,    2,    4,         1,     1, 1, 1,       1,   16},
  {  32,   0,    2,    4,         2,     1, 1, 0,       0,    0,    1},

  {  64,   1,    1,    4,         3,     1, 4, 1,       1,    3},
  {  64,   1,    1,    4,         2,     1, 4, 1,       1,    5},
  {  64,   1,    2,    4,         2,     1, 4, 1,       1,    3},
  {  64,   1,    1,    8,         1,     1, 2, 1,       1,   10},
  {  64,   1,    2,    8,         1,     1, 2, 1,       1,    6},
  {  64,   0,    2,    4,         2,     2, 2, 1,       1,    3},
  {  64,   0,    1,    4,         2,     2, 2, 1,       1,    5},
  {  64,   0,    2,    8,         1,     2, 1, 1,       1,    5},
  {  64,   0,    1,    8,         1,     2, 1, 1,       1,   10},
  {  64,   0,    1,    4,         1,     2, 2, 1,       1,    5},
  {  64,   1,    1,    4,         1,     1, 4, 1,       1,    4,    1},
  {  64,   1,    2,    4,         1,     1, 4, 1,       1,    0,    1},
  {  64,   1,    1,    8,         1,     1, 2, 1,       0,    6,    1,     2},
  {  64,   1,    1,    8,         1,     1, 2, 1,       0,    0,    1,     8},
  {  64,   0,    1,    8,         1,     2, 1, 0,       1,    0,    1,     0,      1},
  {  64,   0,    2,    8,         1,     2, 1, 1,       0,    0,    1,     0,      1},
  {  64,   0,    2,    8,         1,     2, 1, 0,       0,    0,    1,     0,      1},

  { 128,   1,    1,    8,         1,     1, 8, 1,       1,    2,    1},
  { 128,   1,    1,    8,         1,     1, 8, 1,       0,    1,    1,     2,      1},
  { 128,   1,    1,    8,         1,     1, 8, 1,       0,    0,    1,     4},
  { 128,   0,    1,    8,         1,     4, 2, 1,       1,    1,    1,     0,      1},
  { 128,   0,    1,    8,         1,     4, 2, 0,       1,    1,    1,     0,      1},
  { 128,   0,    1,    8,         1,     4, 2, 0,       0,    0,    1},
  { 128,   0,    2,    4,         1,     4, 4, 1,       1,    0,    1},
  { 128,   0,    2,    4,         1,     4, 4, 1,       0,    0,    1},
  { 128,   0,    2,    4,         1,     4, 4, 0,       0,    0,    1},
};
// clang-format on

bool suits(const Candidate& c, const NetworkLayout& layout, const mlp::BackwardShape& shape) {
  if (c.width != layout.width || (c.teams && !layout.info().warp_groups)) return false;
  if (shape.v && c.tiles != 2) return false;
  // Panels and activations together leave no registers for derivatives.
  if (c.panels && c.carried && (!shape.dparams || shape.stashes_derivatives())) return false;
  return c.partly || !shape.dparams || layout.layers.n_panels() <= c.panels;
}

mlp::Tiling tiling_of(const Candidate& c, const mlp::BackwardShape& shape) {
  const mlp::Layers& layers = shape.layers;
  mlp::Tiling tiling{c.tiles, c.sub_groups, c.groups,   c.resident,
                     1,       c.patch_out,  c.patch_in, c.kept};
  tiling.teams = c.teams;
  tiling.carried = std::min(c.carried, layers.n_hidden);
  if (!shape.dparams) return tiling;
  tiling.kept_input = c.kept;
  tiling.staggered = c.staggered;
  // At the greatest width, derivatives take the registers of one panel.
  const int n_panels = c.panels - (c.width == 128 && shape.stashes_derivatives());
  if (n_panels <= 0 || layers.n_blocks() > kMaxUnrolledBlocks) return tiling;
  tiling.held_panels = std::min(n_panels, layers.n_panels());
  // The hidden layers' panels come first, since the input's may be narrow.
  tiling.first_held = std::min(layers.first_panel(1), layers.n_panels() - tiling.held_panels);
  return tiling;
}

bool fits(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  const Index bytes = backward_local_bytes(layout, tiling) + kReservedLocalBytes;
  return tiling.min_groups * bytes <= layout.info().core_local_bytes;
}

}  // namespace

int forward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  return tiling.resident ? layout.layers.packed_bytes() : layout.width * layout.width * 2;
}

Index backward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling) {
  const mlp::Layers& layers = layout.layers;
  const Index tiles =
      tiling.n_slots(layers) * layers.hidden_tiles + (tiling.kept_input ? layers.in_tiles(0) : 0);
  const int rows = tiling.sub_groups * tiling.tiles * layout.tile_rows;
  // A team reads the full width, also of a narrower input. compute-sanitizer takes that for one
  // run.
  const int overrun =
      tiling.teams && tiling.kept_input ? layers.hidden_tiles * mlp::kBlockBytes : 0;
  return (tiling.resident ? layers.packed_bytes() : 0) + tiles * rows * 32 + overrun;
}

mlp::Tiling forward_tiling(const NetworkLayout& layout) {
  const DeviceInfo& info = layout.info();
  const int bytes = layout.layers.packed_bytes();
  const bool resident = bytes <= info.max_local_bytes;
  if (!info.compiles_on_demand) {
    return mlp::intel_forward_tiling(layout.has_xmx(), layout.width, resident);
  }
  if (layout.width <= 32) return spread(layout, {2, 8, layout.width == 16 ? 4 : 3, resident, 0});
  if (!info.warp_groups || !resident) return {2, layout.width == 64 ? 12 : 8, 1, resident, 1};
  const bool is_small = layout.width == 64 && groups_that_fit(info, bytes, 3) == 3;
  mlp::Tiling tiling{1, is_small ? 8 : 16, is_small ? 3 : 1, 1, 0};
  tiling.teams = 1;
  return tiling;
}

mlp::Tiling spread(const NetworkLayout& layout, mlp::Tiling tiling) {
  const int sub_groups_per_core = tiling.sub_groups * tiling.min_groups;
  tiling.min_groups =
      groups_that_fit(layout.info(), forward_local_bytes(layout, tiling), tiling.min_groups);
  tiling.sub_groups = sub_groups_per_core / tiling.min_groups;
  return tiling;
}

mlp::Tiling backward_tiling(const NetworkLayout& layout, const mlp::BackwardShape& shape) {
  if (!layout.info().compiles_on_demand) {
    auto tiling = mlp::intel_backward_tiling(layout.has_xmx(), layout.width, shape.v ? 2 : 1);
    tiling.min_groups =
        groups_that_fit(layout.info(), backward_local_bytes(layout, tiling), tiling.min_groups);
    return tiling;
  }
  for (const Candidate& candidate : kBackwardCandidates) {
    if (!suits(candidate, layout, shape)) continue;
    mlp::Tiling tiling = tiling_of(candidate, shape);
    if (!fits(layout, tiling)) tiling.kept_input = false;
    if (fits(layout, tiling)) return tiling;
  }
  throw std::runtime_error(layout.info().description + " has too little shared memory for width " +
                           std::to_string(layout.width));
}

}  // namespace tdnn::gpu
