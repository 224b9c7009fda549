// A grid computed inside the network's forward kernel. Each pair of a grid and a network is a
// kernel of its own, so this exists only where kernels are compiled on demand.
#include <tuple>

#include "gpu/encoding/grid.h"
#include "gpu/functions.h"
#include "gpu/network/forward.h"
#include "gpu/network/nvidia_planner.h"

namespace tdnn::gpu {
namespace {

constexpr const char* kHeader = "encoding/network_sources.h";

// A 16-bit copy of the table may fill this share of the cache, and pays once each of its entries is
// read this often.
constexpr double kCastCacheShare = 0.5;
constexpr double kCastVisitsPerEntry = 8;

class GridNetwork final : public EncodedNetwork {
 public:
  GridNetwork(const NetworkLayout& layout, const EncodingSpec& encoding)
      : layout_(layout),
        grid_(layout.device, encoding.parts[0]),
        plan_(grid_.plan()),
        all_(plan_.pass(0, plan_.n_levels())),
        first_input_(encoding.parts[0].first_input),
        padding_(encoding.parts.back().offset),
        kernels_(layout.device),
        network_bytes_(divide_up(ForwardPass(layout).workspace_bytes(), 256) * 256) {}

  bool is_faster(const EncodedForward& call) const override {
    return route(call) != Route::unfused;
  }

  std::size_t workspace_bytes(const EncodedForward& call, int) const override {
    const Route chosen = route(call);
    if (chosen == Route::words) {
      return network_bytes_ + grid_.forward_workspace_bytes(call.n_rows, layout_.dtype);
    }
    return network_bytes_ + (chosen == Route::cast_table ? all_.n_params * 2 : 0);
  }

  void forward(const EncodedForward& call, const Context& context) const override {
    if (call.n_rows == 0) return;
    PartCall grid_call;
    grid_call.params = call.params + layout_.spec.n_params();
    grid_call.x = from(call.x, 0, first_input_);
    grid_call.stream = context.stream;
    grid_call.workspace = static_cast<char*>(context.workspace) + network_bytes_;

    const Route chosen = route(call);
    if (chosen == Route::words) return forward_from_words(call, grid_call, context);
    // The network's kernel counts the rows.
    kernels::FromTableArgs table{plan_.args(grid_call, {}, all_, 0, 0), nullptr};
    if (chosen == Route::cast_table) table.cast_table = cast_table(grid_call);
    network(chosen, table.grid.shape, call.features)
        .launch(call, context,
                kernels::SourceArgs<kernels::FromTableArgs>{table, call.features, padding_});
  }

 private:
  enum class Route { unfused, words, table, cast_table };

  // A fused kernel visits all levels at once, so it wins only if they all stay in the cache.
  // Features that are kept go to memory anyway, which leaves too little gain to pay for a cast.
  Route route(const EncodedForward& call) const {
    const Index n_rows = call.n_rows;
    if (const auto type = grid_.word_type(n_rows, layout_.dtype)) {
      return *type == layout_.dtype ? Route::words : Route::unfused;
    }
    if (plan_.gather_passes(n_rows).size() == 1) return Route::table;
    const double n_visits = double(n_rows << plan_.n_dims()) * all_.n_levels;
    const bool cast_pays = all_.n_params * 2 <= kCastCacheShare * layout_.info().cache_bytes &&
                           n_visits >= kCastVisitsPerEntry * all_.n_params / plan_.n_features();
    return cast_pays && !call.features.data ? Route::cast_table : Route::unfused;
  }

  mlp::Tiling tiling(Route route) const {
    mlp::Tiling tiling = layout_.planner->forward_tiling(layout_);
    tiling.prefetch = false;  // it would take x for a matrix of features
    if (route == Route::words) return tiling;
    // The look-ups wait on memory, so a core gets as many sub-groups as its registers allow.
    const bool is_lean = layout_.width <= 64 && plan_.n_dims() <= 3 && plan_.n_features() <= 2;
    mlp::Tiling gathering;
    gathering.sub_groups = 8;
    gathering.min_groups = is_lean ? 3 : 2;
    gathering.resident = tiling.resident;
    return spread(layout_, gathering);
  }

  const ForwardPass& network(Route route, const kernels::GridShape& shape,
                             const Matrix& kept) const {
    const int kept_access = layout_.access(kept, layout_.spec.n_inputs);
    const std::lock_guard lock(mutex_);
    auto& network = networks_[{route, shape.aligned, kept_access}];
    if (network) return *network;

    std::string features = "FromWords";
    if (route != Route::words) {
      features = "FromTable<" + std::to_string(plan_.n_dims()) + "," +
                 std::to_string(plan_.n_features()) +
                 (route == Route::cast_table ? ",true," : ",false,") +
                 shape_type(shape, layout_.info()) + ">";
    }
    const std::string source = "EncodedSource<" + features + "," +
                               std::to_string(plan_.n_levels() * plan_.n_features()) + "," +
                               std::to_string(kept_access) + ">";
    network = std::make_unique<ForwardPass>(layout_, KernelName{kHeader, source}, tiling(route));
    return *network;
  }

  void forward_from_words(const EncodedForward& call, const PartCall& grid_call,
                          const Context& context) const {
    for_each_range(call.n_rows, Grid::kMaxWordRows, [&](Index row, int n_rows) {
      const kernels::SourceArgs<kernels::WordColumns> source{
          grid_.forward_to_words(grid_call, all_, layout_.dtype, row, n_rows),
          from(call.features, row, 0), padding_};
      network(Route::words, {}, source.kept)
          .launch({n_rows, call.params, call.x, from(call.y, row, 0)}, context, source);
    });
  }

  // The copy is made on every call, since nothing tells when the parameters change.
  const void* cast_table(const PartCall& call) const {
    const Kernel& kernel = kernels_.get(0, {kernels::kEncodingThreads},
                                        [] { return KernelName{kHeader, "CastTable"}; });
    const kernels::CastTableArgs args{
        call.params, {call.workspace, 0, layout_.dtype}, int(all_.n_params)};
    kernel.launch(groups_for(divide_up(all_.n_params, kernels::kCastRun)), args, call.stream);
    return call.workspace;
  }

  NetworkLayout layout_;
  Grid grid_;
  const GridPlan& plan_;
  Pass all_;
  int first_input_;
  float padding_;
  KernelMemo kernels_;
  std::size_t network_bytes_;  // its share of the workspace, which comes first
  mutable std::mutex mutex_;
  mutable std::map<std::tuple<Route, int, int>, std::unique_ptr<ForwardPass>> networks_;
};

bool is_padded_grid(const EncodingSpec& encoding) {
  const auto& parts = encoding.parts;
  return !parts.empty() && parts[0].kind == EncodingKind::grid &&
         parts[0].levels.size() <= kernels::kMaxLevels &&
         (parts.size() == 1 || (parts.size() == 2 && parts[1].kind == EncodingKind::constant));
}

}  // namespace

std::unique_ptr<EncodedNetwork> make_encoded_network(std::shared_ptr<Device> device,
                                                     const EncodingSpec& encoding,
                                                     const NetworkSpec& network, DType dtype) {
  encoding.validate();
  if (device->info().policy == Policy::intel || !is_padded_grid(encoding)) return nullptr;
  return std::make_unique<GridNetwork>(NetworkLayout(std::move(device), network, dtype), encoding);
}

}  // namespace tdnn::gpu
