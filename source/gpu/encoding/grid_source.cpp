#include "gpu/encoding/grid_source.h"

#include "gpu/network/nvidia_planner.h"

namespace tdnn::gpu {
namespace {

// A 16-bit copy of the table may fill this share of the cache, and pays once each of its entries is
// read this often.
constexpr double kCastCacheShare = 0.5;
constexpr double kCastVisitsPerEntry = 8;

}  // namespace

std::unique_ptr<GridSource> GridSource::of(const NetworkLayout& layout,
                                           const EncodingSpec& encoding) {
  const auto is_grid = [](const EncodingPart& part) { return part.kind == EncodingKind::grid; };
  const auto& parts = encoding.parts;
  if (layout.info().policy != Policy::nvidia ||
      std::count_if(parts.begin(), parts.end(), is_grid) != 1)
    return nullptr;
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
      kernels_(layout.device),
      network_bytes_(aligned_bytes(ForwardPass(layout).workspace_bytes())) {
  for (int i = 0; i < all_.n_levels; i++) hashed_levels_ |= grid.levels[i].hashed << i;
}

std::size_t GridSource::workspace_bytes(const EncodedForward& call) const {
  const Route chosen = route(call);
  if (chosen == Route::words) {
    return network_bytes_ + grid_.forward_workspace_bytes(call.n_rows, layout_.dtype);
  }
  return network_bytes_ + (chosen == Route::cast_table ? all_.n_params * 2 : 0);
}

void GridSource::forward(const EncodedForward& call, const Context& context) const {
  PartCall grid_call;
  grid_call.n_rows = call.n_rows;
  if (grid_.n_slopes()) grid_call.slopes = aligned_slopes(call.slopes);
  grid_call.params = call.params + layout_.spec.n_params();
  grid_call.x = from(call.x, 0, first_input_);
  grid_call.stream = context.stream;
  grid_call.workspace = static_cast<char*>(context.workspace) + network_bytes_;

  const Route chosen = route(call);
  if (chosen == Route::words) return forward_from_words(call, grid_call, context);
  // The network's kernel counts the rows.
  kernels::FromTableArgs table{plan_.args(grid_call, {}, all_, 0, 0), nullptr};
  if (chosen == Route::cast_table) table.cast_table = cast_table(grid_call);
  network(chosen, table.grid.shape, call)
      .launch({call.n_rows, call.params, call.features, call.y}, context, {call.x, {}}, table);
}

// A fused kernel visits all levels at once, so it wins only if they all stay in the cache.
// Features that are kept go to memory anyway, which leaves too little gain to pay for a cast.
GridSource::Route GridSource::route(const EncodedForward& call) const {
  const Index n_rows = call.n_rows;
  if (const auto type = grid_.word_type(n_rows, layout_.dtype); type && !call.slopes.data) {
    return *type == layout_.dtype ? Route::words : Route::none;
  }
  if (plan_.gather_passes(n_rows).size() == 1) return Route::table;
  const double n_visits = double(n_rows << plan_.n_dims()) * all_.n_levels;
  const bool cast_pays = all_.n_params * 2 <= kCastCacheShare * layout_.info().cache_bytes &&
                         n_visits >= kCastVisitsPerEntry * all_.n_params / plan_.n_features();
  return cast_pays && !call.features.data && !call.slopes.data ? Route::cast_table : Route::none;
}

mlp::Tiling GridSource::tiling(Route route) const {
  mlp::Tiling tiling = layout_.planner->forward_tiling(layout_);
  tiling.prefetch = false;
  if (route == Route::words || tiling.ring) return tiling;
  // The look-ups wait on memory, so a core gets as many sub-groups as its registers allow.
  const bool is_lean = layout_.width <= 64 && plan_.n_dims() <= 3 && plan_.n_features() <= 2 &&
                       !parts_.has_formulas();
  mlp::Tiling gathering;
  gathering.sub_groups = 8;
  gathering.min_groups = is_lean ? 3 : 2;
  gathering.resident = tiling.resident;
  return spread(layout_, gathering);
}

const ForwardPass& GridSource::network(Route route, const kernels::GridShape& shape,
                                       const EncodedForward& call) const {
  kernels::FusedShape fused{};
  fused.keeps_all = !(call.only_grids && parts_.has_formulas());
  return networks_.get(
      {route, shape.aligned, shape.keeps_slopes + shape.slope_type, fused.keeps_all}, [&] {
        std::string grids = "FromWords";
        if (route != Route::words) {
          grids = "FromTable<" + std::to_string(plan_.n_dims()) + "," +
                  std::to_string(plan_.n_features()) +
                  (route == Route::cast_table ? ",true," : ",false,") +
                  shape_type(shape, layout_.info()) + "," + std::to_string(hashed_levels_) + ">";
        }
        return std::make_unique<ForwardPass>(layout_, parts_.source(fused, grids), tiling(route));
      });
}

void GridSource::forward_from_words(const EncodedForward& call, const PartCall& grid_call,
                                    const Context& context) const {
  for_each_range(call.n_rows, Grid::kMaxWordRows, [&](Index row, int n_rows) {
    const auto words = grid_.forward_to_words(grid_call, all_, layout_.dtype, row, n_rows);
    network(Route::words, {}, call)
        .launch({n_rows, call.params, from(call.features, row, 0), from(call.y, row, 0)}, context,
                {from(call.x, row, 0), {}}, words);
  });
}

// The copy is made on every call, since nothing tells when the parameters change.
const void* GridSource::cast_table(const PartCall& call) const {
  const Kernel& kernel = kernels_.get(0, {kernels::kEncodingThreads}, [] {
    return KernelName{"encoding/grid_sources.h", "CastTable"};
  });
  const Index n_params = plan_.active(all_).n_params;
  const kernels::CastTableArgs args{call.params, {call.workspace, 0, layout_.dtype}, int(n_params)};
  if (n_params)
    kernel.launch(groups_for(divide_up(n_params, kernels::kCastRun)), args, call.stream);
  return call.workspace;
}

}  // namespace tdnn::gpu
