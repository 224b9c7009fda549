// Describes an encoding to the kernels of a network that computes it.
#pragma once

#include <optional>
#include <vector>

#include "gpu/network/layout.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::gpu {

class FusedParts {
 public:
  FusedParts(const NetworkLayout& network, const EncodingSpec& encoding);

  // Whether the network has kernels for these parts.
  bool can_run() const { return can_run_; }
  int n_inputs() const { return n_inputs_; }
  // Whether any part is neither a grid nor a constant.
  bool has_formulas() const { return has_formulas_; }

  // The network's Source. `grids` is its second template argument, from grid_sources.h.
  KernelName source(kernels::FusedShape shape, const std::string& grids = "FromRows") const;

 private:
  void add(const EncodingPart& part);

  // Nothing if the parts do not fit its slots.
  std::optional<kernels::SpecializedEncoding> specialized() const;

  int n_inputs_;
  int n_tiles_;
  bool is_specialized_;                    // by constants, and not by template arguments
  std::vector<kernels::FusedPart> parts_;  // with the network's padding
  bool can_run_ = true;
  bool has_formulas_ = false;
};

}  // namespace tdnn::gpu
