// Plans and launches a network's backward kernel, with the small kernels before and after it.
#pragma once

#include "gpu/network/forward.h"

namespace tdnn::gpu {

class BackwardPass {
 public:
  explicit BackwardPass(const NetworkLayout& layout, NetworkSource source = {});
  ~BackwardPass();

  std::size_t workspace_bytes(const NetworkBackward& call) const;
  void launch(const NetworkBackward& call, const Context& context,
              const mlp::Encoded& encoded = {}) const;

 private:
  struct Plan;
  struct Segments;
  // How a segment meets its neighbours. The gradient between them keeps the last segment's scale.
  struct Joints {
    float* unscale = nullptr;  // which undoes that
    bool has_earlier = false, has_later = false;
  };

  void launch(const NetworkBackward& call, const Context& context, const mlp::Encoded& encoded,
              Joints joints) const;
  void launch_segments(const NetworkBackward& call, const Context& context,
                       const mlp::Encoded& encoded, Joints joints) const;
  Plan plan_for(const NetworkBackward& call) const;
  void plan_buffers(Plan& plan, const NetworkBackward& call, const mlp::Encoded& encoded) const;
  void plan_slabs(Plan& plan, const NetworkBackward& call) const;
  void plan_records(Plan& plan, const NetworkBackward& call) const;
  void sum_records(const Plan& plan, const mlp::BackwardArgs& args, void* stream) const;
  bool guesses_scale(const Plan& plan, const NetworkBackward& call) const;
  mlp::Scaling find_scaling(const NetworkBackward& call, mlp::Attempt attempt, float* slabs,
                            int n_floats, const Context& context) const;
  void run(const Plan& plan, const NetworkBackward& call, const mlp::Encoded& encoded,
           Joints joints, mlp::Attempt attempt, const Context& context) const;

  NetworkLayout layout_;
  NetworkSource source_;
  std::unique_ptr<Segments> segments_;  // for first order, if the network has any
  KernelsByShape<mlp::BackwardShape> kernels_;
};

}  // namespace tdnn::gpu
