#include "gpu/encoding/grid_source.h"

#include "gpu/network/nvidia_planner.h"

namespace tdnn::gpu {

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
      first_output_(grid.first_output) {
  for (int i = 0; i < all_.n_levels; i++) hashed_levels_ |= grid.levels[i].hashed << i;
}

// A kernel that looks features up visits its levels all at once, so it takes only those that stay
// in the cache together. Kernels that are built ahead of time would need one for each pair of a
// grid and a network.
std::optional<GridSource::Route> GridSource::route(const EncodedForward& call) const {
  const DeviceInfo& info = layout_.info();
  const Grid::Gather words =
      grid_.gather(call.n_rows, layout_.dtype, call.slopes.data && grid_.n_slopes(), true);
  const bool looks_up = !words.is_local && info.policy == Policy::nvidia;
  const Grid::Gather table{layout_.dtype, 0, false, false}, copy{layout_.dtype, 0, false, true};
  int n_levels = looks_up ? plan_.gather_passes(call.n_rows, all_)[0].n_levels : 0;
  if (n_levels == all_.n_levels) return Route{table, n_levels};
  // Features that are kept go to memory anyway, which leaves too little gain to pay for a cast.
  if (looks_up && all_.n_params * 2 <= info.cache_bytes / 2 &&
      grid_.is_worth_casting(call.n_rows) && !call.features.data && !call.slopes.data) {
    return Route{copy, all_.n_levels};
  }
  if (words.is_local || info.choices.columns) {
    return words.word_type == layout_.dtype ? std::optional(Route{words, 0}) : std::nullopt;
  }
  while (n_levels > 0 && (first_output_ + n_levels * plan_.n_features()) % 16) n_levels--;
  if (n_levels == 0 || (call.features.data && call.features.dtype != layout_.dtype)) return {};
  return Route{table, n_levels};
}

std::size_t GridSource::row_bytes(const EncodedForward& call, const Route& route) const {
  if (call.features.data || route.gather.word_rows || route.n_table_levels == all_.n_levels)
    return 0;
  return aligned_bytes(call.n_rows * layout_.spec.padded_inputs() * 2);
}

std::size_t GridSource::workspace_bytes(const EncodedForward& call) const {
  const Route chosen = *route(call);
  return grid_.workspace_bytes(chosen.gather, call.n_rows) + row_bytes(call, chosen);
}

void GridSource::forward(const EncodedForward& call, const Context& whole) const {
  const Route chosen = *route(call);
  const Grid::Gather& how = chosen.gather;
  const Context context =
      after(grid_.workspace_bytes(how, call.n_rows) + row_bytes(call, chosen), whole);
  PartCall grid_call;
  grid_call.n_rows = call.n_rows;
  if (grid_.n_slopes()) grid_call.slopes = aligned_slopes(call.slopes);
  grid_call.params = call.params + layout_.spec.n_params();
  grid_call.x = from(call.x, 0, first_input_);
  grid_call.stream = whole.stream;
  grid_call.workspace = whole.workspace;
  if (how.casts) grid_call = grid_.with_copy(grid_call, layout_.dtype);

  if (const int n_levels = chosen.n_table_levels) {
    const Matrix rows = row_bytes(call, chosen)
                            ? Matrix{whole.workspace, layout_.spec.padded_inputs(), layout_.dtype}
                            : call.features;
    if (n_levels < all_.n_levels) {
      grid_.forward_to_rows(grid_call, plan_.pass(n_levels, all_.n_levels),
                            from(rows, 0, first_output_));
    }
    const kernels::GridArgs table =
        plan_.args(grid_call, {}, all_, 0, 0);  // the network counts the rows
    return network(chosen, plan_.shape(grid_call), call)
        .launch({call.n_rows, call.params, rows, call.y}, context, {call.x, {}}, table);
  }
  const Index most = std::min(how.word_rows, grid_.most_gathered(all_));
  for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
    const auto words = grid_.forward_to_words(grid_call, how, all_, row, n_rows);
    network(chosen, {}, call)
        .launch({n_rows, call.params, from(call.features, row, 0), from(call.y, row, 0)}, context,
                {from(call.x, row, 0), {}, words});
  });
}

const ForwardPass& GridSource::network(const Route& route, const kernels::GridShape& shape,
                                       const EncodedForward& call) const {
  kernels::FusedShape fused{};
  fused.keeps_grids = call.features.data != nullptr;
  fused.keeps_all = fused.keeps_grids && !(call.only_grids && parts_.has_backward());
  fused.reads_words = route.n_table_levels == 0;
  if (!fused.reads_words)
    fused.n_table_tiles = mlp::tiles_of(first_output_ + route.n_table_levels * plan_.n_features());
  return networks_.get(as_array(Key{fused, shape}), [&] {
    NetworkSource source =
        fused.reads_words
            ? parts_.source(fused)
            : parts_.source(
                  fused,
                  "FromTable<" +
                      fields(std::array{plan_.n_dims(), plan_.n_features(), hashed_levels_}) + ">");
    source.n_encoded = 0;
    if (fused.reads_words) return ForwardPass(layout_, source);
    const auto constants = as_array(shape);
    source.name.constants = {constants.begin(), constants.end()};
    // The look-ups wait on memory, so a core gets as many sub-groups as its registers allow.
    const bool is_lean = layout_.width <= 64 && plan_.n_dims() <= 3 && plan_.n_features() <= 2 &&
                         !parts_.has_formulas();
    source.retile = [is_lean](const NetworkLayout& layout, mlp::Tiling planned) {
      mlp::Tiling tiling;
      tiling.sub_groups = 8;
      tiling.min_groups = is_lean ? 3 : 2;
      tiling.resident = planned.resident;
      return planned.ring || planned.is_paged() ? planned : spread(layout, tiling);
    };
    return ForwardPass(layout_, source);
  });
}

}  // namespace tdnn::gpu
