#include "cpu/network.h"

#include <numeric>

namespace tdnn::cpu {
namespace {

// The ReLU kernels transpose the weights first. That pays from this many rows, or from one for
// each kWeightsPerRow weights, since the copy of a large network does not stay in the cache.
constexpr Index kMinReluRows = 8, kWeightsPerRow = 512;
// From this many rows any copy of the weights pays.
constexpr Index kMinCopyRows = 4 * kTileRows;

// With more terms than this, a float32 sum costs more than a trip through memory.
constexpr int kMaxCheapTerms = 128;

// A layer of one vector would need a load for each multiplication, and they gain nothing on a layer
// with few inputs or outputs.
bool suits_relu_kernels(const NetworkSpec& spec, int n_lanes) {
  if (spec.n_hidden_layers == 1 && std::max(spec.n_inputs, spec.n_outputs) < kMaxLanes)
    return false;
  return spec.activation == Activation::relu && spec.n_hidden_layers > 0 &&
         spec.width % kMaxLanes == 0 && spec.width >= 2 * n_lanes;
}

// Longer lines would meet in a few sets of the cache.
Index pitch_for(int tile_rows) {
  return tile_rows == kTileRows ? tile_rows : stride_for(tile_rows);
}

}  // namespace

CpuNetwork::CpuNetwork(const Kernels& kernels, const Bfloat16Kernels* bfloat16,
                       const NetworkSpec& spec)
    : kernels_(kernels), bfloat16_(bfloat16), spec_(spec), table_(spec.layers()) {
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
  const bool transposed = !bfloat16_ && suits_relu_kernels(spec_, kernels_.n_lanes) && is_plain &&
                          layer.n_outputs % kMaxLanes == 0;
  const int n_padded = pad_to_lanes(layer.n_outputs);
  const auto add_columns = [&](int first_column, int n_inputs) {
    Columns columns{};
    columns.n_inputs = n_inputs;
    columns.weights = table_.first_weight(i) + first_column;
    columns.sums = n_weight_sums_ + layer.sums_stride;
    columns.transposed = transposed ? n_transposed_ : -1;
    if (bfloat16_) {
      columns.packed = n_packed_;
      n_packed_ += Index(n_padded) * padded_pairs(n_inputs);
      columns.packed_transpose = n_packed_;
      n_packed_ += Index(pad_to_lanes(n_inputs)) * padded_pairs(layer.n_outputs);
    }
    layer.sums_stride += pad_to_lanes(n_inputs);
    if (transposed) n_transposed_ += Index(n_inputs) * layer.transposed_stride;
    max_inputs_ = std::max(max_inputs_, n_inputs);
    return columns;
  };
  layer.main = add_columns(0, i ? spec_.width : spec_.n_inputs);
  if (i && table_.reads_input(i)) layer.skip = add_columns(spec_.width, spec_.n_inputs);

  const bool biased = spec_.bias || n_padding(i);
  layer.biases = biased ? n_biases_ : -1;
  layer.bias_sums = n_bias_sums_;
  if (biased) n_biases_ += n_padded, n_bias_sums_ += Index(layer.n_outputs) * kMaxLanes;
  layer.kept = i < spec_.n_hidden_layers && is_worth_keeping(layer) ? n_kept_ : -1;
  if (layer.kept >= 0) n_kept_ += layer.n_outputs;
  layer.first_line = n_lines_;
  layers_.push_back(layer);

  n_weight_sums_ += Index(n_padded) * layer.sums_stride;
  n_lines_ += n_padded;
  max_outputs_ = std::max(max_outputs_, layer.n_outputs);
}

// Of the activations, only a ReLU gives the same result from sums that were rounded to bfloat16.
bool CpuNetwork::is_worth_keeping(const Layer& layer) const {
  if (!bfloat16_) return layer.main.n_inputs > kMaxCheapTerms;
  return layer.activation == Activation::relu && layer.main.n_inputs > bfloat16_->max_cheap_terms;
}

int CpuNetwork::n_padding(int i) const {
  return table_.reads_input(i) ? spec_.padded_inputs() - spec_.n_inputs : 0;
}

Index CpuNetwork::job_floats() const { return n_biases_ + n_transposed_ + n_packed_; }

// Longer tiles read the weights and their gradient sums less often, which pays once these have
// outgrown the cache. Only bfloat16 products are fast enough to be held up by that.
int CpuNetwork::tile_rows(bool goes_back) const {
  if (!bfloat16_) return kTileRows;
  return !goes_back || spec_.width <= 64 ? kTileRows
         : spec_.width <= 128            ? 2 * kTileRows
                                         : 4 * kTileRows;
}

bool CpuNetwork::is_wide() const {
  return !bfloat16_ && spec_.n_hidden_layers > 1 && spec_.width > kMaxCheapTerms;
}

Index CpuNetwork::backward_weight_floats(Index n_rows) const {
  if (!is_wide() || n_rows < kMinCopyRows) return 0;
  return Index(spec_.n_hidden_layers - 1) * spec_.width * stride_for(spec_.width);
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
  std::fill(biases + layer.biases + layer.n_outputs,
            biases + layer.biases + pad_to_lanes(layer.n_outputs), 0.f);
}

// Folds the layer's biases, and copies its weights into the form that the job's kernels read.
void CpuNetwork::prepare_layer(int i, const NetworkJob& job, bool goes_back,
                               float* workspace) const {
  const Layer& layer = layers_[i];
  if (layer.biases >= 0) fold_biases(i, job.params, workspace);
  float* copies = workspace + n_biases_;
  for (const Columns& columns : {layer.main, layer.skip}) {
    const float* weights = job.params + columns.weights;
    if (!columns.n_inputs) continue;
    if (bfloat16_) {
      bfloat16_->pack_left(weights, layer.weights_stride, layer.n_outputs, columns.n_inputs,
                           copies + columns.packed,
                           goes_back ? copies + columns.packed_transpose : nullptr);
    } else if (job.transposed && columns.transposed >= 0) {
      kernels_.transpose(weights, layer.weights_stride, copies + columns.transposed,
                         layer.transposed_stride, layer.n_outputs, columns.n_inputs);
    }
  }
}

NetworkJob CpuNetwork::make_job(const float* params, Index n_rows, Pass pass,
                                const Context& context, Matrix kept) const {
  require_present(params, "params");
  require_present(context.workspace, "a workspace");
  float* workspace = static_cast<float*>(context.workspace);
  NetworkJob job{};
  job.layers = layers_.data();
  job.n_layers = int(layers_.size());
  job.params = params;
  job.biases = workspace;
  const Index min_relu_rows =
      std::clamp(n_transposed_ / kWeightsPerRow, kMinReluRows, kMinCopyRows);
  if (n_transposed_ && n_rows >= min_relu_rows && pass.is_first_order) {
    job.transposed = workspace + n_biases_;
  }
  job.hidden_stride = stride_for(spec_.width);
  job.is_wide = is_wide();
  job.kept = kept;
  job.tile_rows = tile_rows(pass.goes_back);
  job.pitch = pitch_for(job.tile_rows);
  job.bfloat16 = bfloat16_;
  job.packed = workspace + n_biases_;

  // Copying a weight takes about as long as 16 multiply-adds.
  const Index layer_cost = job.transposed || bfloat16_ ? 16 * n_weight_sums_ / job.n_layers : 0;
  for_each_item(job.n_layers, count_workers(job.n_layers, layer_cost, context.n_threads),
                context.n_threads,
                [&](int, Index i) { prepare_layer(int(i), job, pass.goes_back, workspace); });
  return job;
}

// In the parameters, the rows of a wide matrix would all meet in a few sets of the cache.
void CpuNetwork::copy_backward_weights(NetworkJob& job, float* copy) const {
  const int width = spec_.width, stride = job.hidden_stride;
  job.backward_weights = copy;
  for (int i = 1; i < spec_.n_hidden_layers; ++i, copy += width * stride) {
    const float* weights = job.params + layers_[i].main.weights;
    const Index weights_stride = layers_[i].weights_stride;
    if (!job.transposed) kernels_.transpose(weights, weights_stride, copy, stride, width, width);
    for (int row = 0; job.transposed && row < width; ++row) {
      std::copy_n(weights + row * weights_stride, width, copy + row * stride);
    }
  }
}

ForwardScratch CpuNetwork::forward_scratch(Arena& arena) const {
  const int n_lines = stride_for(max_outputs_);
  const Index pitch = pitch_for(tile_rows(false));
  return {arena.tile(spec_.n_inputs, pitch),
          {arena.tile(n_lines, pitch), arena.tile(n_lines, pitch)}};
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
  check_call(call.n_rows, dtype(), {call.x, call.y, kept});
  if (call.n_rows == 0 || !call.y.data) return;
  require_present(call.x.data, "x");
  float* workspace = static_cast<float*>(context.workspace);
  const NetworkJob job = make_job(call.params, call.n_rows, {false, true}, context, kept);
  prefer_huge_pages(job.kept, call.n_rows, n_kept());
  prefer_huge_pages(call.y, call.n_rows, spec_.n_outputs);
  const Index n_tiles = count_tiles(call.n_rows);
  const int n_workers = count_workers(n_tiles, tile_cost(), context.n_threads);
  // Several shares a worker, since cores differ in speed and in load.
  const Index n_shares =
      n_workers == 1
          ? 1
          : n_workers * std::clamp<Index>(call.n_rows / job.tile_rows / n_workers, 1, 16);
  for_each_item(n_shares, n_workers, context.n_threads, [&](int worker, Index share) {
    Arena arena(workspace + job_floats() + worker * forward_scratch_floats());
    const Running running(*this);
    kernels_for(job).forward(job, call, share_of({0, call.n_rows}, share, n_shares),
                             forward_scratch(arena));
  });
}

GradientScratch CpuNetwork::gradient_scratch(int n_samples, Arena& arena) const {
  const int stride = stride_for(std::max(max_inputs_, bfloat16_ ? max_outputs_ : 0));
  return {{}, arena.floats(Index(2) * padded_pairs(n_samples) * stride), stride};
}

BackwardScratch CpuNetwork::backward_scratch(const NetworkBackward& call, Arena& arena) const {
  const int second_order = call.v.data != nullptr;
  const int max_lines = stride_for(max_outputs_);
  const auto tile = [&](int n_lines) { return arena.tile(n_lines, pitch_for(tile_rows(true))); };
  BackwardScratch scratch{};
  scratch.x = tile(spec_.n_inputs);
  scratch.v = tile(second_order * spec_.n_inputs);
  scratch.values = tile(n_lines_ + spec_.n_hidden_layers * kMaxLanes);
  scratch.slopes = tile(n_lines_);
  scratch.tangents = tile(second_order * n_lines_);
  scratch.curvatures = tile(second_order * n_lines_);
  for (float*& each : scratch.gradients) each = tile(max_lines);
  for (float*& each : scratch.curvature_gradients) each = tile(second_order * max_lines);
  scratch.dx = tile(spec_.n_inputs);
  scratch.dv = tile(second_order * spec_.n_inputs);
  scratch.gradient = gradient_scratch(tile_rows(true), arena);
  return scratch;
}

CpuNetwork::Plan CpuNetwork::plan(const NetworkBackward& call, int n_threads) const {
  Arena counter;
  backward_scratch(call, counter);
  return plan(call.n_rows, 3, call.dparams, counter.n_floats(), n_threads);
}

std::size_t CpuNetwork::workspace_bytes(const NetworkBackward& call, int n_threads) const {
  return workspace_bytes(plan(call, n_threads)) + bytes_of(backward_weight_floats(call.n_rows));
}

void CpuNetwork::backward(const NetworkBackward& call, const Context& context) const {
  check_call(call.n_rows, dtype(),
             {call.x, call.dy, call.v, call.dx, call.ddy, call.dv, call.dy_first_order, call.kept});
  if (call.dparams && call.n_rows == 0) std::fill_n(call.dparams, spec_.n_params(), 0.f);
  if (call.n_rows == 0 || !(call.dx.data || call.dparams || call.ddy.data || call.dv.data)) return;
  require_present(call.x.data, "x");
  if (call.dx.data || call.dparams || call.dv.data) require_present(call.dy.data, "dy");
  if (call.ddy.data || call.dv.data || call.dy_first_order.data) require_present(call.v.data, "v");

  float* workspace = static_cast<float*>(context.workspace);
  NetworkJob job = make_job(call.params, call.n_rows, {true, !call.v.data}, context, call.kept);
  const Plan shares = plan(call, context.n_threads);
  if (backward_weight_floats(call.n_rows))
    copy_backward_weights(job, workspace + workspace_bytes(shares) / sizeof(float));
  prefer_huge_pages(call.dx, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.dv, call.n_rows, spec_.n_inputs);
  prefer_huge_pages(call.ddy, call.n_rows, spec_.n_outputs);
  run(shares, call.dparams, context, [&](Rows rows, Sums sums, Arena arena) {
    BackwardScratch scratch = backward_scratch(call, arena);
    if (!bfloat16_) clear_rows(scratch.gradient, std::min<Index>(kTileRows, rows.end - rows.begin));
    scratch.gradient.sums = sums;
    kernels_for(job).backward(job, call, rows, scratch);
  });
}

}  // namespace tdnn::cpu
