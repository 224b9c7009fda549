#include "gpu/encoding/grid_source.h"

#include "gpu/network/nvidia_planner.h"

namespace tdnn::gpu {
namespace {

// Each sweep reads the whole table, which fewer sets of rows do not repay. Each set costs a lane
// the registers of its coordinates.
constexpr int kLeastSets = 4, kMaxSets = 6;
// Of a core's local memory. The rest is its cache, which also holds the loads that are under way.
constexpr int kSweepLocalPercent = 85;

// Of a work-group, with its collected outputs if they are of this type.
int local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling, DType output_type) {
  const int n_outputs = layout.spec.n_outputs, bytes = forward_local_bytes(layout, tiling);
  const Matrix y{placeholder(), n_outputs, output_type};
  const int access = layout.access(y, n_outputs) | layout.collected(y, n_outputs, tiling, bytes);
  return bytes + collected_bytes(tiling, access, n_outputs);
}

}  // namespace

std::unique_ptr<GridSource> GridSource::of(const NetworkLayout& layout,
                                           const EncodingSpec& encoding) {
  const auto is_grid = [](const EncodingPart& part) { return part.kind == EncodingKind::grid; };
  const auto& parts = encoding.parts;
  if (std::count_if(parts.begin(), parts.end(), is_grid) != 1) return nullptr;
  const EncodingPart& grid = *std::find_if(parts.begin(), parts.end(), is_grid);
  if (grid.levels.size() > kernels::kMaxLevels || grid.first_output % grid.count) return nullptr;
  return std::make_unique<GridSource>(layout, encoding, grid);
}

GridSource::GridSource(const NetworkLayout& layout, const EncodingSpec& encoding,
                       const EncodingPart& grid)
    : layout_(layout),
      parts_(layout, encoding),
      grid_(layout.device, grid),
      plan_(grid_.plan()),
      all_(plan_.pass(0, plan_.n_levels())),
      first_input_(grid.first_input),
      table_{plan_.n_dims(),
             plan_.n_features(),
             grid.first_output,
             grid.first_output + grid.n_outputs(),
             0,
             0} {
  for (int i = 0; i < all_.n_levels; i++) table_.hashed |= grid.levels[i].hashed << i;
  looks_up_ = can_look_up();
  swept_sets_ = looks_up_ ? plan_sweep() : 0;
}

// The look-ups wait on memory, so a core gets as many sub-groups as its registers allow.
mlp::Tiling GridSource::tiling(int n_sets) const {
  const bool is_lean =
      layout_.width <= 64 && table_.n_dims <= 3 && table_.n_features <= 4 && !parts_.has_formulas();
  mlp::Tiling tiling;
  tiling.sub_groups = 8;
  tiling.min_groups = is_lean ? 3 : 2;
  tiling.resident = true;
  tiling.stage_bytes = n_sets * table_.set_bytes();
  if (n_sets == 1) return spread(layout_, tiling);
  // A core gets two work-groups, padded so that no third one comes and takes the cache.
  tiling.sub_groups = tiling.sub_groups * tiling.min_groups / 2;
  tiling.min_groups = 2;
  const int short_by =
      layout_.info().core_local_bytes / 3 - local_bytes(layout_, tiling, layout_.dtype);
  if (short_by > 0) tiling.stage_bytes += 16 * divide_up(short_by, 16 * tiling.sub_groups);
  return tiling;
}

Index GridSource::rows_at_once() const {
  const mlp::Tiling once = tiling(1);
  return layout_.info().n_groups(once.min_groups) * once.sub_groups * layout_.tile_rows;
}

// Kernels that are built ahead of time would need one for each pair of a grid and a network.
bool GridSource::can_look_up() const {
  const DeviceInfo& info = layout_.info();
  return info.policy == Policy::nvidia && !layout_.planner->forward_tiling(layout_).ring &&
         forward_local_bytes(layout_, tiling(1)) <= info.max_local_bytes;
}

// No look-ups overlap the network at a sweep's end, so it must be narrow. And the cache must hold
// the levels of one step.
int GridSource::plan_sweep() const {
  const DeviceInfo& info = layout_.info();
  if (info.choices.columns || layout_.width > 64) return 0;
  for (int level = 0; level < all_.n_levels; level++) {
    const Index level_bytes = plan_.pass(level, level + 1).n_params * sizeof(float);
    const int n_together = std::max(1, kernels::kStoreRun / table_.n_features);
    if (n_together * level_bytes > plan_.gather_budget()) return 0;
  }
  for (int n_sets = kMaxSets; n_sets >= kLeastSets; n_sets--) {
    const mlp::Tiling each = tiling(n_sets);
    const Index bytes = local_bytes(layout_, each, DType::float32);
    if (100 * each.min_groups * bytes <= kSweepLocalPercent * info.core_local_bytes) return n_sets;
  }
  return 0;
}

std::optional<GridSource::Route> GridSource::route(const EncodedForward& call) const {
  const DeviceInfo& info = layout_.info();
  const Grid::Gather words =
      grid_.gather(call.n_rows, layout_.dtype, call.slopes.data && grid_.n_slopes(), true);
  if (looks_up_ && !words.is_local) {
    const Grid::Gather table{layout_.dtype, 0, false, false}, copy{layout_.dtype, 0, false, true};
    if (plan_.gather_passes(call.n_rows, all_).size() == 1) return Route{table, 1};
    // Features that are kept go to memory anyway, which leaves too little gain to pay for a cast.
    if (all_.n_params * 2 <= info.cache_bytes / 2 && grid_.is_worth_casting(call.n_rows) &&
        !call.features.data && !call.slopes.data) {
      return Route{copy, 1};
    }
    if (swept_sets_) return Route{table, call.n_rows <= rows_at_once() ? 1 : swept_sets_};
  }
  const bool has_columns = words.is_local || info.choices.columns || info.policy == Policy::nvidia;
  if (!has_columns || words.word_type != layout_.dtype) return {};
  return Route{words, 0};
}

std::size_t GridSource::workspace_bytes(const EncodedForward& call) const {
  return grid_.workspace_bytes(route(call)->gather, call.n_rows);
}

void GridSource::forward(const EncodedForward& call, const Context& whole) const {
  const Route chosen = *route(call);
  const Grid::Gather& how = chosen.gather;
  const Context context = after(grid_.workspace_bytes(how, call.n_rows), whole);
  PartCall grid_call;
  grid_call.n_rows = call.n_rows;
  if (grid_.n_slopes()) grid_call.slopes = aligned_slopes(call.slopes);
  grid_call.params = call.params + layout_.spec.n_params();
  grid_call.x = from(call.x, 0, first_input_);
  grid_call.stream = whole.stream;
  grid_call.workspace = whole.workspace;
  if (how.casts) grid_call = grid_.with_copy(grid_call, layout_.dtype);

  if (chosen.n_sets) {
    const kernels::GridArgs table =
        plan_.args(grid_call, {}, all_, 0, 0);  // the network counts the rows
    return network(chosen, plan_.shape(grid_call), call)
        .launch({call.n_rows, call.params, call.features, call.y}, context, {call.x, {}}, table);
  }
  const Index most = std::min(how.word_rows, grid_.most_gathered(all_));
  for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
    const auto words = grid_.forward_to_words(grid_call, how, all_, row, n_rows);
    network(chosen, {}, call)
        .launch({n_rows, call.params, from(call.features, row, 0), from(call.y, row, 0)}, context,
                {from(call.x, row, 0), {}, words});
  });
}

const ForwardPass& GridSource::network(const Route& route, kernels::GridShape shape,
                                       const EncodedForward& call) const {
  kernels::FusedShape fused{};
  fused.keeps_grids = call.features.data != nullptr;
  fused.keeps_all = fused.keeps_grids && !(call.only_grids && parts_.has_backward());
  fused.reads_words = true;
  fused.prefetches_words = !route.n_sets && !route.gather.is_local;
  return networks_.get(as_array(Key{fused, shape, route.n_sets}), [&] {
    NetworkSource source = parts_.source(fused);
    source.n_encoded = 0;
    if (!route.n_sets) return ForwardPass(layout_, source);
    kernels::TableLayout table = table_;
    table.n_sets = route.n_sets;
    shape.reads_lines = route.n_sets > 1;
    const auto constants = as_array(shape);
    source.name = {"encoding/table_source.h",
                   "TableSource<" + source.name.type + "," + fields(table) + ">",
                   {constants.begin(), constants.end()}};
    source.tiling = tiling(route.n_sets);
    return ForwardPass(layout_, source);
  });
}

}  // namespace tdnn::gpu
