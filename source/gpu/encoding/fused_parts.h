// Describes an encoding to the kernels of a network that computes it.
#pragma once

#include <optional>
#include <vector>

#include "gpu/network/forward.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::gpu {

class FusedParts {
 public:
  FusedParts(const NetworkLayout& network, const EncodingSpec& encoding);

  // Whether the network has kernels for these parts.
  bool can_run() const { return can_run_; }

  // Whether any part is neither a grid nor a constant.
  bool has_formulas() const { return has_formulas_; }

  // Whether backward computes them too. Intel's is bound by its instructions, and would need the
  // formulas twice more.
  bool has_backward() const { return has_formulas_ && !is_specialized_; }

  NetworkSource source(kernels::FusedShape shape) const;
  // The same, for a forward pass in which no grid is looked up.
  NetworkSource forward_source(kernels::FusedShape shape) const;

 private:
  void add(const EncodingPart& part);
  bool has(EncodingKind kind) const;

  // Nothing if the parts do not fit its slots.
  std::optional<kernels::SpecializedEncoding> specialized() const;

  int n_inputs_;
  int n_tiles_;
  bool is_specialized_;                    // by constants, and not by template arguments
  std::vector<kernels::FusedPart> parts_;  // with the network's padding
  std::optional<mlp::Tiling> staged_;      // of forward, if a StagedSource is faster
  bool can_run_ = true;
  bool has_formulas_ = false;
};

}  // namespace tdnn::gpu
