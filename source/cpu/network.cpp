#include "cpu/network.h"

#include <numeric>

namespace tdnn::cpu {
namespace {

// A worker empties its gradient sums into a second set after this many rows, so that late terms of
// a huge batch are not lost to rounding.
constexpr Index kRowsPerSum = 1024 * kTileRows;

int pad_to_lanes(int n) { return int(divide_up(n, kMaxLanes)) * kMaxLanes; }
// An odd number of cache lines, so that the rows spread over all sets of the cache.
int stride_for(int n_columns) { return pad_to_lanes(n_columns) | kMaxLanes; }

// The ReLU kernels transpose the weights first, which fewer rows than this do not pay for.
constexpr Index kMinReluRows = 8;

// A layer of one vector would need a load for each multiplication, and they gain nothing on a layer
// with few inputs or outputs.
bool suits_relu_kernels(const NetworkSpec& spec, int n_lanes) {
  if (spec.n_hidden_layers == 1 && std::max(spec.n_inputs, spec.n_outputs) < kMaxLanes)
    return false;
  return spec.activation == Activation::relu && spec.n_hidden_layers > 0 &&
         spec.width % kMaxLanes == 0 && spec.width >= 2 * n_lanes;
}

}  // namespace

struct CpuNetwork::BackwardPlan {
  int n_workers;
  Index scratch_floats;
  Index n_totals;  // the second set of sums, after the scratch; 0 if there is none

  Index worker_floats() const { return scratch_floats + n_totals; }
};

CpuNetwork::CpuNetwork(const Kernels& kernels, const NetworkSpec& spec)
    : kernels_(kernels), spec_(spec) {
  spec.validate();
  const LayerTable table = spec.layers();
  for (int i = 0; i <= spec.n_hidden_layers; ++i) {
    const bool first = i == 0, last = i == spec.n_hidden_layers;
    Layer layer{};
    layer.n_inputs = first ? spec.n_inputs : spec.width;
    layer.n_outputs = table.used_rows(i);
    layer.activation = last ? spec.output_activation : spec.activation;
    layer.weights = table.first_weight(i);
    layer.weights_stride = table.columns(i);
    layer.biases = spec.bias ? table.first_bias(i) : -1;
    layer.first_line = n_lines_;
    const bool biased = spec.bias || layer.weights_stride > layer.n_inputs;
    layer.sums = n_sums_;
    layer.sums_stride = pad_to_lanes(layer.n_inputs) + (biased ? kMaxLanes : 0);
    layer.bias_column = biased ? pad_to_lanes(layer.n_inputs) : -1;
    const bool is_plain =
        layer.activation == Activation::none || layer.activation == Activation::relu;
    const bool transposed =
        suits_relu_kernels(spec, kernels.n_lanes) && is_plain && layer.n_outputs % kMaxLanes == 0;
    layer.transposed = transposed ? n_transposed_ : -1;
    layer.transposed_stride = stride_for(layer.n_outputs);
    layers_.push_back(layer);

    if (transposed) n_transposed_ += Index(layer.n_inputs) * layer.transposed_stride;
    n_sums_ += Index(layer.n_outputs) * layer.sums_stride;
    n_lines_ += layer.n_outputs;
    max_inputs_ = std::max(max_inputs_, layer.n_inputs);
    max_outputs_ = std::max(max_outputs_, layer.n_outputs);
  }
}

Index CpuNetwork::job_floats() const { return pad_to_lanes(layers_[0].n_outputs) + n_transposed_; }

NetworkJob CpuNetwork::make_job(const float* params, Index n_rows, bool second_order,
                                float* workspace) const {
  require_present(params, "params");
  require_present(workspace, "a workspace");
  const Layer& first = layers_[0];
  const bool biased = first.bias_column >= 0;
  for (int i = 0; biased && i < first.n_outputs; ++i) {
    const float* row = params + Index(i) * first.weights_stride;
    const float padded = std::accumulate(row + first.n_inputs, row + first.weights_stride, 0.f);
    workspace[i] = padded * spec_.input_padding + (spec_.bias ? params[first.biases + i] : 0);
  }
  const bool is_relu = n_transposed_ && n_rows >= kMinReluRows && !second_order;
  float* transposed = is_relu ? workspace + pad_to_lanes(first.n_outputs) : nullptr;
  for (const Layer& layer : layers_) {
    if (is_relu && layer.transposed >= 0) kernels_.transpose_weights(layer, params, transposed);
  }
  return {layers_.data(), int(layers_.size()),    params, biased ? workspace : nullptr,
          transposed,     stride_for(spec_.width)};
}

ForwardScratch CpuNetwork::forward_scratch(Arena& arena) const {
  const int n_lines = stride_for(max_outputs_);
  return {arena.tile(spec_.n_inputs), {arena.tile(n_lines), arena.tile(n_lines)}};
}

Index CpuNetwork::forward_scratch_floats() const {
  Arena counter;
  forward_scratch(counter);
  return counter.n_floats();
}

std::size_t CpuNetwork::workspace_bytes(const Forward& call, int n_threads) const {
  const int n_workers = count_workers(count_tiles(call.n_rows), tile_cost(), n_threads);
  return bytes_of(job_floats() + n_workers * forward_scratch_floats());
}

void CpuNetwork::forward(const Forward& call, const Context& context) const {
  check_call(call.n_rows, {call.x, call.y});
  if (call.n_rows == 0 || !call.y.data) return;
  require_present(call.x.data, "x");
  float* workspace = static_cast<float*>(context.workspace);
  const NetworkJob job = make_job(call.params, call.n_rows, false, workspace);
  prefer_huge_pages(call.y, call.n_rows, spec_.n_outputs);
  const Index n_tiles = count_tiles(call.n_rows);
  const int n_workers = count_workers(n_tiles, tile_cost(), context.n_threads);
  // Several shares a worker, since cores differ in speed and in load.
  const Index n_shares = n_workers == 1 ? 1 : std::min<Index>(n_tiles, 16 * n_workers);
  for_each_item(n_shares, n_workers, context.n_threads, [&](int worker, Index share) {
    Arena arena(workspace + job_floats() + worker * forward_scratch_floats());
    kernels_for(job).forward(job, call, share_of({0, call.n_rows}, share, n_shares),
                             forward_scratch(arena));
  });
}

BackwardScratch CpuNetwork::backward_scratch(const NetworkBackward& call, Arena& arena) const {
  const int second_order = call.v.data != nullptr;
  const int max_lines = std::max(max_inputs_, stride_for(max_outputs_));
  BackwardScratch scratch{};
  scratch.sums = arena.floats(call.dparams ? n_sums_ : 0);
  scratch.x = arena.tile(spec_.n_inputs);
  scratch.v = arena.tile(second_order * spec_.n_inputs);
  scratch.values = arena.tile(n_lines_ + spec_.n_hidden_layers * kMaxLanes);
  scratch.slopes = arena.tile(n_lines_);
  scratch.tangents = arena.tile(second_order * n_lines_);
  scratch.curvatures = arena.tile(second_order * n_lines_);
  for (float*& tile : scratch.gradients) tile = arena.tile(max_lines);
  for (float*& tile : scratch.curvature_gradients) tile = arena.tile(second_order * max_lines);
  scratch.rows_stride = stride_for(max_inputs_);
  scratch.rows = arena.tile(scratch.rows_stride);
  return scratch;
}

CpuNetwork::BackwardPlan CpuNetwork::plan(const NetworkBackward& call, int n_threads) const {
  Arena counter;
  backward_scratch(call, counter);
  const Index n_tiles = count_tiles(call.n_rows);
  const int n_workers = count_workers(n_tiles, 3 * tile_cost(), n_threads);
  const bool long_sums = call.dparams && divide_up(n_tiles, n_workers) * kTileRows > kRowsPerSum;
  return {n_workers, counter.n_floats(), long_sums ? n_sums_ : 0};
}

std::size_t CpuNetwork::workspace_bytes(const NetworkBackward& call, int n_threads) const {
  const BackwardPlan p = plan(call, n_threads);
  return bytes_of(job_floats() + p.n_workers * p.worker_floats());
}

// Adds up the workers' sums for one output of a layer, always in the same order.
void CpuNetwork::write_gradient(const Layer& layer, int output, float* sums,
                                const BackwardPlan& plan, float* dparams) const {
  float* total = sums + layer.sums + Index(output) * layer.sums_stride;
  for (int worker = 1; worker < plan.n_workers; ++worker) {
    add_to(total, total + worker * plan.worker_floats(), layer.sums_stride);
  }
  float* row = dparams + layer.weights + Index(output) * layer.weights_stride;
  std::copy_n(total, layer.n_inputs, row);
  if (layer.bias_column < 0) return;
  const float bias = std::accumulate(total + layer.bias_column, total + layer.sums_stride, 0.f);
  std::fill(row + layer.n_inputs, row + layer.weights_stride, bias * spec_.input_padding);
  if (spec_.bias) dparams[layer.biases + output] = bias;
}

void CpuNetwork::backward(const NetworkBackward& call, const Context& context) const {
  check_call(call.n_rows,
             {call.x, call.dy, call.v, call.dx, call.ddy, call.dv, call.dy_first_order});
  if (call.dparams) std::fill_n(call.dparams, spec_.n_params(), 0.f);
  if (call.n_rows == 0 || !(call.dx.data || call.dparams || call.ddy.data || call.dv.data)) return;
  require_present(call.x.data, "x");
  if (call.dx.data || call.dparams || call.dv.data) require_present(call.dy.data, "dy");
  if (call.ddy.data || call.dv.data || call.dy_first_order.data) require_present(call.v.data, "v");

  float* workspace = static_cast<float*>(context.workspace);
  const NetworkJob job = make_job(call.params, call.n_rows, call.v.data, workspace);
  const BackwardPlan p = plan(call, context.n_threads);
  prefer_huge_pages(call.dx, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.dv, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.ddy, call.n_rows, spec_.n_outputs);
  float* first_scratch = workspace + job_floats();
  for_each_worker(p.n_workers, context.n_threads, [&](int worker) {
    Arena arena(first_scratch + worker * p.worker_floats());
    const BackwardScratch scratch = backward_scratch(call, arena);
    float* totals = arena.floats(p.n_totals);
    std::fill_n(totals, p.n_totals, 0.f);
    const Rows share = share_of({0, call.n_rows}, worker, p.n_workers);
    for (Index row = share.begin; row < share.end; row += kRowsPerSum) {
      if (call.dparams) std::fill_n(scratch.sums, n_sums_, 0.f);
      kernels_for(job).backward(job, call, {row, std::min(row + kRowsPerSum, share.end)}, scratch);
      add_to(totals, scratch.sums, p.n_totals);
    }
    std::copy_n(totals, p.n_totals, scratch.sums);
  });
  if (!call.dparams) return;

  const int n_writers = count_workers(p.n_workers, 16 * n_sums_, context.n_threads);
  for_each_worker(n_writers, context.n_threads, [&](int writer) {
    for (const Layer& layer : layers_) {
      const auto start = [&](Index i) { return int(layer.n_outputs * i / n_writers); };
      for (int output = start(writer), end = start(writer + 1); output < end; ++output) {
        write_gradient(layer, output, first_scratch, p, call.dparams);
      }
    }
  });
}

}  // namespace tdnn::cpu
