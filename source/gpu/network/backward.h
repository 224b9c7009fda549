// Plans and launches mlp::Backward, with the small kernels before and after it.
#pragma once

#include "gpu/network/layout.h"

namespace tdnn::gpu {

class BackwardPass {
 public:
  // `source` and `n_encoded` are as in ForwardPass.
  explicit BackwardPass(const NetworkLayout& layout,
                        KernelName source = {"mlp/passes.h", "mlp::RowSource"}, int n_encoded = 0)
      : layout_(layout), source_(std::move(source)), n_encoded_(n_encoded) {}

  std::size_t workspace_bytes(const NetworkBackward& call) const;
  void launch(const NetworkBackward& call, const Context& context,
              const mlp::Encoded& encoded = {}) const;

 private:
  struct Plan;
  Plan plan_for(const NetworkBackward& call) const;
  void plan_inboxes(Plan& plan, const NetworkBackward& call, const mlp::Encoded& encoded) const;
  void plan_slabs(Plan& plan, const NetworkBackward& call) const;
  void plan_records(Plan& plan, const NetworkBackward& call) const;
  void sum_records(const Plan& plan, const mlp::BackwardArgs& args, void* stream) const;
  const Kernel& kernel_for(const Plan& plan) const;
  bool guesses_scale(const Plan& plan, const NetworkBackward& call) const;
  mlp::Scaling find_scaling(const NetworkBackward& call, mlp::Attempt attempt,
                            const Context& context) const;
  void run(const Plan& plan, const NetworkBackward& call, const mlp::Encoded& encoded,
           mlp::Attempt attempt, const Context& context) const;

  NetworkLayout layout_;
  KernelName source_;
  int n_encoded_;
  KernelsByShape<mlp::BackwardShape> kernels_;
};

}  // namespace tdnn::gpu
