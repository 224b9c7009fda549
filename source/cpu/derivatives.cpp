#include "cpu/derivatives.h"

namespace tdnn::cpu {
namespace {

// More directions than this would push a tile out of the cache, so they take several.
constexpr int kMaxTileDirections = 4;

class CpuDerivatives final : public Derivatives {
 public:
  CpuDerivatives(const Kernels& kernels, CpuNetwork network)
      : kernels_(kernels), network_(std::move(network)), table_(network_.table()) {}

  std::size_t workspace_bytes(const DerivativesForward& call, int n_threads) const override {
    return network_.workspace_bytes(plan(call, false, false, n_threads));
  }
  std::size_t workspace_bytes(const DerivativesBackward& call, int n_threads) const override {
    return network_.workspace_bytes(plan(call, true, call.dparams, n_threads));
  }

  void forward(const DerivativesForward& call, const Context& context) const override {
    check(call, table_.n_inputs, {call.y});
    if (call.n_rows == 0) return;
    const NetworkJob job = network_.make_job(call.params, call.n_rows, {false, false}, context);
    network_.run(plan(call, false, false, context.n_threads), nullptr, context,
                 [&](Rows rows, Sums, Arena arena) {
                   kernels_.derivatives_forward(job, call, rows, scratch(call, false, arena));
                 });
  }

  void backward(const DerivativesBackward& call, const Context& context) const override {
    check(call, table_.n_inputs, {call.dy, call.dx});
    if (call.dparams && call.n_rows == 0) std::fill_n(call.dparams, table_.n_params(), 0.f);
    if (call.n_rows == 0) return;
    const NetworkJob job = network_.make_job(call.params, call.n_rows, {true, false}, context);
    network_.run(plan(call, true, call.dparams, context.n_threads), call.dparams, context,
                 [&](Rows rows, Sums sums, Arena arena) {
                   DerivativesScratch tiles = scratch(call, true, arena);
                   clear_rows(tiles.gradient, tiles.pitch);
                   tiles.gradient.sums = sums;
                   kernels_.derivatives_backward(job, call, rows, tiles);
                 });
  }

 private:
  DerivativesScratch scratch(const DerivativesCall& call, bool is_backward, Arena& arena) const {
    const int n_samples = derivative_samples(kernels_.n_lanes);
    const int n_groups = int(divide_up(call.n_directions, kMaxTileDirections));
    const int max_lines = std::max({table_.used_rows(0), table_.n_outputs, table_.n_inputs});
    const Index n_lines = network_.n_lines();
    DerivativesScratch s{};
    s.max_directions = int(divide_up(call.n_directions, n_groups));
    s.pitch = stride_for((1 + call.order * s.max_directions) * n_samples);
    s.x = arena.tile(table_.n_inputs, s.pitch);
    for (float*& tile : s.passing) tile = arena.tile(max_lines, s.pitch);
    if (!is_backward) return s;
    s.products = arena.tile(n_lines, s.pitch);
    s.results = arena.tile(n_lines, s.pitch);
    s.slopes = arena.floats(n_lines * 3 * n_samples);
    s.dx = arena.tile(table_.n_inputs, s.pitch);
    s.gradient = network_.gradient_scratch(int(s.pitch), arena);
    return s;
  }

  CpuNetwork::Plan plan(const DerivativesCall& call, bool is_backward, bool has_sums,
                        int n_threads) const {
    check(call, table_.n_inputs, {});
    Arena counter;
    scratch(call, is_backward, counter);
    const Index n_passes = (is_backward ? 3 : 1) * (1 + Index(call.order) * call.n_directions);
    return network_.plan(call.n_rows, n_passes, has_sums, counter.n_floats(), n_threads);
  }

  const Kernels& kernels_;
  CpuNetwork network_;
  LayerTable table_;
};

}  // namespace

std::unique_ptr<Derivatives> make_derivatives(const Kernels& kernels, CpuNetwork network) {
  return std::make_unique<CpuDerivatives>(kernels, std::move(network));
}

}  // namespace tdnn::cpu
