// Plans a network's calls: its layers, the threads' shares and their scratch memory.
#pragma once

#include <functional>
#include <vector>

#include "cpu/call.h"

namespace tdnn::cpu {

// Which kernels a job is for.
struct Pass {
  bool goes_back;
  bool is_first_order;
};

// The padding of these rows goes into sums that nobody reads, but subnormals there would be slow.
inline void clear_rows(const GradientScratch& scratch, Index n_rows) {
  std::fill_n(scratch.rows, n_rows * scratch.rows_stride, 0.f);
}

class CpuNetwork final : public Network {
 public:
  // It multiplies in float32 if `bfloat16` is null.
  CpuNetwork(const Kernels& kernels, const Bfloat16Kernels* bfloat16, const NetworkSpec& spec);

  DType dtype() const { return bfloat16_ ? DType::bfloat16 : DType::float32; }
  const LayerTable& table() const { return table_; }
  int n_lines() const { return n_lines_; }

  int n_kept() const override { return n_kept_; }
  std::size_t workspace_bytes(const Forward& call, int n_threads) const override;
  std::size_t workspace_bytes(const NetworkBackward& call, int n_threads) const override;
  void forward(const Forward& call, const Context& context) const override {
    forward_keeping(call, {}, context);
  }
  void forward_keeping(const Forward& call, const Matrix& kept,
                       const Context& context) const override;
  void backward(const NetworkBackward& call, const Context& context) const override;

  // The time of one tile's forward pass, in float32 multiply-adds.
  Index tile_cost() const { return n_weight_sums_ * kTileRows / (bfloat16_ ? 4 : 1); }
  // A workspace starts with this many floats, which make_job() fills.
  Index job_floats() const;
  NetworkJob make_job(const float* params, Index n_rows, Pass pass, const Context& context,
                      Matrix kept = {}) const;
  const NetworkKernels& kernels_for(const NetworkJob& job) const {
    return job.transposed ? kernels_.relu_network : kernels_.any_network;
  }
  ForwardScratch forward_scratch(Arena& arena) const;
  Index forward_scratch_floats() const;
  // For tiles of `n_samples`. The caller sets the sums.
  GradientScratch gradient_scratch(int n_samples, Arena& arena) const;

  // Lets this thread run the network's kernels while it lives.
  class Running {
   public:
    explicit Running(const CpuNetwork& network) : bfloat16_(network.bfloat16_) {
      if (bfloat16_) bfloat16_->start();
    }
    Running(const Running&) = delete;
    ~Running() {
      if (bfloat16_) bfloat16_->stop();
    }

   private:
    const Bfloat16Kernels* bfloat16_;
  };

  // How threads share a pass. Each has its gradient sums, a second set of them, and its scratch.
  struct Plan {
    Index n_rows;
    int n_workers;
    Index n_sums, n_totals, scratch_floats;

    Index worker_floats() const { return n_sums + n_totals + scratch_floats; }
  };
  using Work = std::function<void(Rows, Sums, Arena scratch)>;
  // For a pass that costs as much as `n_passes` forward passes.
  Plan plan(Index n_rows, Index n_passes, bool has_sums, Index scratch_floats, int n_threads) const;
  std::size_t workspace_bytes(const Plan& plan) const;
  // Runs `work` over all rows, and writes what it added to the sums into `dparams`, if present.
  void run(const Plan& plan, float* dparams, const Context& context, const Work& work) const;

 private:
  bool is_wide() const;
  int tile_rows(bool goes_back) const;
  Index backward_weight_floats(Index n_rows) const;
  void copy_backward_weights(NetworkJob& job, float* copy) const;
  void prepare_layer(int layer, const NetworkJob& job, bool goes_back, float* workspace) const;
  void add_layer(int layer);
  bool is_worth_keeping(const Layer& layer) const;
  // The last columns of a layer, which meet the input's padding and so act as a bias.
  int n_padding(int layer) const;
  void fold_biases(int layer, const float* params, float* biases) const;
  Plan plan(const NetworkBackward& call, int n_threads) const;
  BackwardScratch backward_scratch(const NetworkBackward& call, Arena& arena) const;
  Sums sums_of(int worker, const Plan& plan, float* dparams, const Context& context) const;
  void write_gradient(int layer, int begin, int end, const Plan& plan, float* dparams,
                      const Context& context) const;

  const Kernels& kernels_;
  const Bfloat16Kernels* bfloat16_;
  NetworkSpec spec_;
  LayerTable table_;
  std::vector<Layer> layers_;
  int n_lines_ = 0;  // the outputs of all layers
  int n_kept_ = 0;
  int max_inputs_ = 0;
  int max_outputs_ = 0;
  Index n_biases_ = 0;
  Index n_weight_sums_ = 0;
  Index n_bias_sums_ = 0;
  Index n_transposed_ = 0;  // 0 if the ReLU kernels do not take this network
  Index n_packed_ = 0;      // 0 in float32
};

}  // namespace tdnn::cpu
