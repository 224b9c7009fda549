// Plans a network's calls: its layers, the threads' shares and their scratch memory.
#pragma once

#include <functional>
#include <vector>

#include "cpu/call.h"

namespace tdnn::cpu {

class CpuNetwork final : public Network {
 public:
  CpuNetwork(const Kernels& kernels, const NetworkSpec& spec);

  int n_kept() const override;
  std::size_t workspace_bytes(const Forward& call, int n_threads) const override;
  std::size_t workspace_bytes(const NetworkBackward& call, int n_threads) const override;
  void forward(const Forward& call, const Context& context) const override {
    forward_keeping(call, {}, context);
  }
  void forward_keeping(const Forward& call, const Matrix& kept,
                       const Context& context) const override;
  void backward(const NetworkBackward& call, const Context& context) const override;

  // The multiply-adds of one tile's forward pass.
  Index tile_cost() const { return n_sums_ * kTileRows; }
  // A workspace starts with this many floats, which make_job() fills.
  Index job_floats() const;
  NetworkJob make_job(const float* params, Index n_rows, bool second_order, float* workspace,
                      Matrix kept = {}) const;
  const NetworkKernels& kernels_for(const NetworkJob& job) const {
    return job.transposed ? kernels_.relu_network : kernels_.any_network;
  }
  ForwardScratch forward_scratch(Arena& arena) const;
  Index forward_scratch_floats() const;

  // How threads share a pass. Each has its gradient sums, a second set of them, and its scratch.
  struct Plan {
    Index n_rows;
    int n_workers;
    Index n_sums, n_totals, scratch_floats;

    Index worker_floats() const { return n_sums + n_totals + scratch_floats; }
  };
  using Work = std::function<void(Rows, float* sums, Arena scratch)>;
  // For a pass that costs as much as `n_passes` forward passes.
  Plan plan(Index n_rows, Index n_passes, bool has_sums, Index scratch_floats, int n_threads) const;
  std::size_t workspace_bytes(const Plan& plan) const;
  // Runs `work` over all rows, and writes what it added to the sums into `dparams`, if present.
  void run(const Plan& plan, float* dparams, const Context& context, const Work& work) const;

 private:
  // Then a layer's products cost more than a trip through memory, so forward keeps them.
  bool is_wide() const;
  Index square_floats(Index n_rows) const;
  void copy_squares(NetworkJob& job, float* squares) const;
  void add_layer(int layer);
  // The last columns of a layer, which meet the input's padding and so act as a bias.
  int n_padding(int layer) const;
  void fold_biases(int layer, const float* params, float* biases) const;
  Plan plan(const NetworkBackward& call, int n_threads) const;
  BackwardScratch backward_scratch(const NetworkBackward& call, Arena& arena) const;
  void write_gradient(int layer, int output, float* sums, const Plan& plan, float* dparams) const;

  const Kernels& kernels_;
  NetworkSpec spec_;
  LayerTable table_;
  std::vector<Layer> layers_;
  int n_lines_ = 0;  // the outputs of all layers
  int max_inputs_ = 0;
  int max_outputs_ = 0;
  Index n_biases_ = 0;
  Index n_sums_ = 0;
  Index n_transposed_ = 0;  // 0 if the ReLU kernels do not take this network
};

}  // namespace tdnn::cpu
