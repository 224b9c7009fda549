// The choices that a gpu::Policy makes for a network: how its kernels divide their work, and which
// kernels those are.
#pragma once

#include <string>

#include "gpu/device.h"
#include "tiny_dpcpp_nn/kernels/mlp/tiling.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/args.h"

namespace tdnn::gpu {

namespace mlp = kernels::mlp;
struct NetworkLayout;

class NetworkPlanner {
 public:
  static const NetworkPlanner& of(Policy policy);
  virtual ~NetworkPlanner() = default;

  virtual mlp::Tiling forward_tiling(const NetworkLayout& layout) const = 0;
  virtual mlp::Tiling backward_tiling(const NetworkLayout& layout,
                                      const mlp::BackwardShape& shape) const = 0;

  // `source` is as in ForwardPass.
  virtual const Kernel& forward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                                       const mlp::ForwardShape& shape,
                                       const KernelName& source) const = 0;
  virtual const Kernel& backward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                                        const mlp::BackwardShape& shape,
                                        const KernelName& source) const = 0;

  // For a backward tiling of the wide kernel. min_groups are those that fit on a core.
  virtual mlp::PanelTiling panel_tiling(const NetworkLayout& layout) const = 0;
  virtual const Kernel& panel_kernel(const NetworkLayout& layout,
                                     const mlp::PanelTiling& tiling) const = 0;

  // Whether buffers and collected matrices may take the work-group's local memory to this size.
  virtual bool has_room(const NetworkLayout& layout, const mlp::Tiling& tiling,
                        Index local_bytes) const = 0;
  // The most bytes of weights in one segment of backward. See NetworkLayout::split().
  virtual Index segment_bytes(const NetworkLayout& layout) const = 0;
  // Whether forward may use mlp::kPaired.
  virtual bool pairs_tiles() const = 0;
  // Whether several work-groups may add to one slab.
  virtual bool shares_slabs() const = 0;
};

const NetworkPlanner& intel_planner();
const NetworkPlanner& nvidia_planner();

int forward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling);
Index backward_local_bytes(const NetworkLayout& layout, const mlp::Tiling& tiling);
// What a matrix with these access bits adds to that.
int collected_bytes(const mlp::Tiling& tiling, int access, int n_columns);
// What buffers with this many bytes a row add.
int buffer_bytes(const mlp::Tiling& tiling, int row_bytes);
// What backward's buffers and collected dx add.
int added_bytes(const mlp::Tiling& tiling, const mlp::BackwardShape& shape);

// The plan in words, for KernelName::plan.
std::string describe_forward(const NetworkLayout& layout, const mlp::Tiling& tiling);
std::string describe_backward(const NetworkLayout& layout, const mlp::Tiling& tiling);

}  // namespace tdnn::gpu
