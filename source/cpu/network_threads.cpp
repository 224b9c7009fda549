// Shares a network's pass among threads, and adds up their gradients in a fixed order.
#include <numeric>

#include "cpu/network.h"

namespace tdnn::cpu {
namespace {

// A worker empties its gradient sums into a second set after this many rows, so that late terms of
// a huge batch are not lost to rounding.
constexpr Index kRowsPerSum = 1024 * kTileRows;

}  // namespace

CpuNetwork::Plan CpuNetwork::plan(Index n_rows, Index n_passes, bool has_sums, Index scratch_floats,
                                  int n_threads) const {
  const Index n_tiles = count_tiles(n_rows), n_sums = n_weight_sums_ + n_bias_sums_;
  const int n_workers = count_workers(n_tiles, n_passes * tile_cost(), n_threads);
  const bool has_totals = has_sums && divide_up(n_tiles, n_workers) * kTileRows > kRowsPerSum;
  return {n_rows, n_workers, has_sums ? n_sums : 0, has_totals ? n_sums : 0, scratch_floats};
}

std::size_t CpuNetwork::workspace_bytes(const Plan& plan) const {
  return bytes_of(job_floats() + plan.n_workers * plan.worker_floats());
}

// Where the sums lie like the parameters, the first worker adds straight into the result. In a
// small batch a copy would cost as much as the products.
Sums CpuNetwork::sums_of(int worker, const Plan& plan, float* dparams,
                         const Context& context) const {
  if (!dparams) return {};
  float* own =
      static_cast<float*>(context.workspace) + job_floats() + worker * plan.worker_floats();
  const bool is_direct = worker == 0 && !plan.n_totals && n_weight_sums_ == table_.n_weights();
  return {is_direct ? dparams : own, own + n_weight_sums_};
}

void CpuNetwork::run(const Plan& p, float* dparams, const Context& context,
                     const Work& work) const {
  for_each_worker(p.n_workers, context.n_threads, [&](int worker) {
    const Running running(*this);
    const Sums sums = sums_of(worker, p, dparams, context);
    Arena arena(static_cast<float*>(context.workspace) + job_floats() + worker * p.worker_floats());
    float* own = arena.floats(p.n_sums);
    float* totals = arena.floats(p.n_totals);
    std::fill_n(totals, p.n_totals, 0.f);
    const Rows share = share_of({0, p.n_rows}, worker, p.n_workers);
    for (Index row = share.begin; row < share.end; row += kRowsPerSum) {
      if (dparams) std::fill_n(sums.weights, n_weight_sums_, 0.f);
      if (dparams) std::fill_n(sums.biases, n_bias_sums_, 0.f);
      work({row, std::min(row + kRowsPerSum, share.end)}, sums, arena);
      add_to(totals, own, p.n_totals);
    }
    std::copy_n(totals, p.n_totals, own);
  });
  if (!dparams) return;

  const int n_writers = count_workers(p.n_workers, 16 * n_weight_sums_, context.n_threads);
  for_each_worker(n_writers, context.n_threads, [&](int writer) {
    for (int layer = 0; layer < int(layers_.size()); ++layer) {
      const auto start = [&](Index i) { return int(layers_[layer].n_outputs * i / n_writers); };
      write_gradient(layer, start(writer), start(writer + 1), p, dparams, context);
    }
  });
  // The padded outputs reach nothing.
  const int last = spec_.n_hidden_layers;
  std::fill(dparams + table_.first_weight(last) + Index(spec_.n_outputs) * table_.columns(last),
            dparams + table_.n_weights(), 0.f);
  if (spec_.bias) {
    std::fill(dparams + table_.first_bias(last) + spec_.n_outputs, dparams + table_.n_params(),
              0.f);
  }
}

// Adds up the workers' sums for the outputs of layer i from `begin` up to `end`.
void CpuNetwork::write_gradient(int i, int begin, int end, const Plan& plan, float* dparams,
                                const Context& context) const {
  const Layer& layer = layers_[i];
  const Sums total = sums_of(0, plan, dparams, context);
  const Index first_weight = layer.main.sums + Index(begin) * layer.sums_stride;
  const Index first_bias = layer.bias_sums + Index(begin) * kMaxLanes;
  for (int worker = 1; worker < plan.n_workers; ++worker) {
    const Sums terms = sums_of(worker, plan, dparams, context);
    add_to(total.weights + first_weight, terms.weights + first_weight,
           Index(end - begin) * layer.sums_stride);
    if (layer.biases < 0) continue;
    add_to(total.biases + first_bias, terms.biases + first_bias, Index(end - begin) * kMaxLanes);
  }
  for (Index output = begin; output < end; ++output) {
    float* row = dparams + output * layer.weights_stride;
    for (const Columns* columns : {&layer.main, &layer.skip}) {
      if (total.weights == dparams) break;
      std::copy_n(total.weights + columns->sums + output * layer.sums_stride, columns->n_inputs,
                  row + columns->weights);
    }
    if (layer.biases < 0) continue;
    const float* terms = total.biases + layer.bias_sums + output * kMaxLanes;
    const float bias = std::accumulate(terms, terms + kMaxLanes, 0.f);
    float* row_end = row + layer.main.weights + layer.weights_stride;
    std::fill(row_end - n_padding(i), row_end, bias * spec_.input_padding);
    if (spec_.bias) dparams[table_.first_bias(i) + output] = bias;
  }
}

}  // namespace tdnn::cpu
