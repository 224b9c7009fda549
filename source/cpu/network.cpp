#include "cpu/network.h"

#include <numeric>

namespace tdnn::cpu {
namespace {

// A worker empties its gradient sums into a second set after this many rows, so that late terms of
// a huge batch are not lost to rounding.
constexpr Index kRowsPerSum = 1024 * kTileRows;

// The ReLU kernels transpose the weights first, which fewer rows than this do not pay for.
constexpr Index kMinReluRows = 8;
// The same for the copy of a wide network's weights that backward reads.
constexpr Index kMinSquareRows = 4 * kTileRows;

// A layer of one vector would need a load for each multiplication, and they gain nothing on a layer
// with few inputs or outputs.
bool suits_relu_kernels(const NetworkSpec& spec, int n_lanes) {
  if (spec.n_hidden_layers == 1 && std::max(spec.n_inputs, spec.n_outputs) < kMaxLanes)
    return false;
  return spec.activation == Activation::relu && spec.n_hidden_layers > 0 &&
         spec.width % kMaxLanes == 0 && spec.width >= 2 * n_lanes;
}

}  // namespace

CpuNetwork::CpuNetwork(const Kernels& kernels, const NetworkSpec& spec)
    : kernels_(kernels), spec_(spec), table_(spec.layers()) {
  spec.validate();
  for (int i = 0; i <= spec.n_hidden_layers; ++i) add_layer(i);
}

void CpuNetwork::add_layer(int i) {
  Layer layer{};
  layer.n_outputs = table_.used_rows(i);
  layer.activation = i == spec_.n_hidden_layers ? spec_.output_activation : spec_.activation;
  layer.factor = spec_.factor_of(layer.activation);
  layer.weights_stride = table_.columns(i);
  layer.transposed_stride = stride_for(layer.n_outputs);
  const bool is_plain =
      layer.activation == Activation::none || layer.activation == Activation::relu;
  const bool transposed =
      suits_relu_kernels(spec_, kernels_.n_lanes) && is_plain && layer.n_outputs % kMaxLanes == 0;
  const auto add_operand = [&](int first_column, int n_inputs) {
    const Operand operand{n_inputs, table_.first_weight(i) + first_column,
                          n_sums_ + layer.sums_stride, transposed ? n_transposed_ : -1};
    layer.sums_stride += pad_to_lanes(n_inputs);
    if (transposed) n_transposed_ += Index(n_inputs) * layer.transposed_stride;
    max_inputs_ = std::max(max_inputs_, n_inputs);
    return operand;
  };
  layer.main = add_operand(0, i ? spec_.width : spec_.n_inputs);
  if (i && table_.reads_input(i)) layer.skip = add_operand(spec_.width, spec_.n_inputs);

  const bool biased = spec_.bias || n_padding(i);
  layer.biases = biased ? n_biases_ : -1;
  layer.bias_sums = n_sums_ + layer.sums_stride;
  if (biased) layer.sums_stride += kMaxLanes, n_biases_ += pad_to_lanes(layer.n_outputs);
  layer.first_line = n_lines_;
  layers_.push_back(layer);

  n_sums_ += Index(layer.n_outputs) * layer.sums_stride;
  n_lines_ += layer.n_outputs;
  max_outputs_ = std::max(max_outputs_, layer.n_outputs);
}

int CpuNetwork::n_padding(int i) const {
  return table_.reads_input(i) ? spec_.padded_inputs() - spec_.n_inputs : 0;
}

Index CpuNetwork::job_floats() const { return n_biases_ + n_transposed_; }

bool CpuNetwork::is_wide() const { return spec_.n_hidden_layers > 1 && spec_.width > 128; }
int CpuNetwork::n_kept() const { return is_wide() ? (spec_.n_hidden_layers - 1) * spec_.width : 0; }
Index CpuNetwork::square_floats(Index n_rows) const {
  return n_rows >= kMinSquareRows ? Index(n_kept()) * stride_for(spec_.width) : 0;
}

void CpuNetwork::fold_biases(int i, const float* params, float* biases) const {
  const Layer& layer = layers_[i];
  const int n_padded = n_padding(i);
  const float* own = spec_.bias ? params + table_.first_bias(i) : nullptr;
  for (int output = 0; output < layer.n_outputs; ++output) {
    const float* end = params + layer.main.weights + Index(output + 1) * layer.weights_stride;
    const float padded = std::accumulate(end - n_padded, end, 0.f);
    biases[layer.biases + output] = padded * spec_.input_padding + (own ? own[output] : 0);
  }
}

NetworkJob CpuNetwork::make_job(const float* params, Index n_rows, bool second_order,
                                float* workspace, Matrix kept) const {
  require_present(params, "params");
  require_present(workspace, "a workspace");
  const bool is_relu = n_transposed_ && n_rows >= kMinReluRows && !second_order;
  float* transposed = is_relu ? workspace + n_biases_ : nullptr;
  for (int i = 0; i < int(layers_.size()); ++i) {
    const Layer& layer = layers_[i];
    if (layer.biases >= 0) fold_biases(i, params, workspace);
    for (const Operand& operand : {layer.main, layer.skip}) {
      if (!is_relu || operand.transposed < 0) continue;
      kernels_.transpose(params + operand.weights, layer.weights_stride,
                         transposed + operand.transposed, layer.transposed_stride, layer.n_outputs,
                         operand.n_inputs);
    }
  }
  return {layers_.data(),
          int(layers_.size()),
          params,
          workspace,
          transposed,
          stride_for(spec_.width),
          is_wide(),
          nullptr,
          is_wide() ? kept : Matrix{}};
}

// In the parameters, the rows of a wide matrix would all meet in a few sets of the cache.
void CpuNetwork::copy_squares(NetworkJob& job, float* squares) const {
  const int width = spec_.width, stride = job.hidden_stride;
  job.squares = squares;
  for (int i = 1; i < spec_.n_hidden_layers; ++i, squares += width * stride) {
    const float* weights = job.params + layers_[i].main.weights;
    const Index weights_stride = layers_[i].weights_stride;
    if (!job.transposed) kernels_.transpose(weights, weights_stride, squares, stride, width, width);
    for (int row = 0; job.transposed && row < width; ++row) {
      std::copy_n(weights + row * weights_stride, width, squares + row * stride);
    }
  }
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

void CpuNetwork::forward_keeping(const Forward& call, const Matrix& kept,
                                 const Context& context) const {
  check_call(call.n_rows, {call.x, call.y, kept});
  if (call.n_rows == 0 || !call.y.data) return;
  require_present(call.x.data, "x");
  float* workspace = static_cast<float*>(context.workspace);
  const NetworkJob job = make_job(call.params, call.n_rows, false, workspace, kept);
  prefer_huge_pages(job.kept, call.n_rows, n_kept());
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
  const int max_lines = stride_for(max_outputs_);
  BackwardScratch scratch{};
  scratch.x = arena.tile(spec_.n_inputs);
  scratch.v = arena.tile(second_order * spec_.n_inputs);
  scratch.values = arena.tile(n_lines_ + spec_.n_hidden_layers * kMaxLanes);
  scratch.slopes = arena.tile(n_lines_);
  scratch.tangents = arena.tile(second_order * n_lines_);
  scratch.curvatures = arena.tile(second_order * n_lines_);
  for (float*& tile : scratch.gradients) tile = arena.tile(max_lines);
  for (float*& tile : scratch.curvature_gradients) tile = arena.tile(second_order * max_lines);
  scratch.dx = arena.tile(pad_to_lanes(spec_.n_inputs));
  scratch.dv = arena.tile(second_order * spec_.n_inputs);
  scratch.rows_stride = stride_for(max_inputs_);
  scratch.rows = arena.tile(scratch.rows_stride);
  return scratch;
}

CpuNetwork::Plan CpuNetwork::plan(Index n_rows, Index n_passes, bool has_sums, Index scratch_floats,
                                  int n_threads) const {
  const Index n_tiles = count_tiles(n_rows);
  const int n_workers = count_workers(n_tiles, n_passes * tile_cost(), n_threads);
  const bool has_totals = has_sums && divide_up(n_tiles, n_workers) * kTileRows > kRowsPerSum;
  return {n_rows, n_workers, has_sums ? n_sums_ : 0, has_totals ? n_sums_ : 0, scratch_floats};
}

CpuNetwork::Plan CpuNetwork::plan(const NetworkBackward& call, int n_threads) const {
  Arena counter;
  backward_scratch(call, counter);
  return plan(call.n_rows, 3, call.dparams, counter.n_floats(), n_threads);
}

std::size_t CpuNetwork::workspace_bytes(const Plan& plan) const {
  return bytes_of(job_floats() + plan.n_workers * plan.worker_floats());
}

std::size_t CpuNetwork::workspace_bytes(const NetworkBackward& call, int n_threads) const {
  return workspace_bytes(plan(call, n_threads)) + bytes_of(square_floats(call.n_rows));
}

// Adds up the workers' sums for one output of a layer, always in the same order.
void CpuNetwork::write_gradient(int i, int output, float* sums, const Plan& plan,
                                float* dparams) const {
  const Layer& layer = layers_[i];
  sums += Index(output) * layer.sums_stride;
  float* total = sums + layer.main.sums;
  for (int worker = 1; worker < plan.n_workers; ++worker) {
    add_to(total, total + worker * plan.worker_floats(), layer.sums_stride);
  }
  float* row = dparams + Index(output) * layer.weights_stride;
  for (const Operand& operand : {layer.main, layer.skip}) {
    std::copy_n(sums + operand.sums, operand.n_inputs, row + operand.weights);
  }
  if (layer.biases < 0) return;
  const float bias =
      std::accumulate(sums + layer.bias_sums, sums + layer.bias_sums + kMaxLanes, 0.f);
  float* end = row + layer.main.weights + layer.weights_stride;
  std::fill(end - n_padding(i), end, bias * spec_.input_padding);
  if (spec_.bias) dparams[table_.first_bias(i) + output] = bias;
}

void CpuNetwork::backward(const NetworkBackward& call, const Context& context) const {
  check_call(call.n_rows,
             {call.x, call.dy, call.v, call.dx, call.ddy, call.dv, call.dy_first_order, call.kept});
  if (call.dparams) std::fill_n(call.dparams, spec_.n_params(), 0.f);
  if (call.n_rows == 0 || !(call.dx.data || call.dparams || call.ddy.data || call.dv.data)) return;
  require_present(call.x.data, "x");
  if (call.dx.data || call.dparams || call.dv.data) require_present(call.dy.data, "dy");
  if (call.ddy.data || call.dv.data || call.dy_first_order.data) require_present(call.v.data, "v");

  float* workspace = static_cast<float*>(context.workspace);
  NetworkJob job = make_job(call.params, call.n_rows, call.v.data, workspace, call.kept);
  const Plan shares = plan(call, context.n_threads);
  if (square_floats(call.n_rows))
    copy_squares(job, workspace + workspace_bytes(shares) / sizeof(float));
  prefer_huge_pages(call.dx, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.dv, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.ddy, call.n_rows, spec_.n_outputs);
  run(shares, call.dparams, context, [&](Rows rows, float* sums, Arena arena) {
    BackwardScratch scratch = backward_scratch(call, arena);
    scratch.sums = sums;
    kernels_for(job).backward(job, call, rows, scratch);
  });
}

void CpuNetwork::run(const Plan& p, float* dparams, const Context& context,
                     const Work& work) const {
  float* first_sums = static_cast<float*>(context.workspace) + job_floats();
  for_each_worker(p.n_workers, context.n_threads, [&](int worker) {
    Arena arena(first_sums + worker * p.worker_floats());
    float* sums = arena.floats(p.n_sums);
    float* totals = arena.floats(p.n_totals);
    std::fill_n(totals, p.n_totals, 0.f);
    const Rows share = share_of({0, p.n_rows}, worker, p.n_workers);
    for (Index row = share.begin; row < share.end; row += kRowsPerSum) {
      std::fill_n(sums, p.n_sums, 0.f);
      work({row, std::min(row + kRowsPerSum, share.end)}, sums, arena);
      add_to(totals, sums, p.n_totals);
    }
    std::copy_n(totals, p.n_totals, sums);
  });
  if (!dparams) return;

  const int n_writers = count_workers(p.n_workers, 16 * n_sums_, context.n_threads);
  for_each_worker(n_writers, context.n_threads, [&](int writer) {
    for (int layer = 0; layer < int(layers_.size()); ++layer) {
      const auto start = [&](Index i) { return int(layers_[layer].n_outputs * i / n_writers); };
      for (int output = start(writer), end = start(writer + 1); output < end; ++output) {
        write_gradient(layer, output, first_sums, p, dparams);
      }
    }
  });
}

}  // namespace tdnn::cpu
