// Intel's policy: the kernels of mlp/intel.h, which serve networks of any depth.
#include <algorithm>

#include "gpu/network/layout.h"
#include "tiny_dpcpp_nn/kernels/mlp/intel_tilings.h"

namespace tdnn::gpu {
namespace {

mlp::IntelTilings tilings(const NetworkLayout& layout) {
  return {layout.n_lanes, layout.info().matrix_unit == MatrixUnit::plain, layout.width};
}

// The kernel `name`<unit, width, last>.
template <class Shape>
KernelName specialized(const NetworkLayout& layout, const std::string& name, int last,
                       const Shape& shape, std::string plan) {
  const auto fields = as_array(shape);
  return {"mlp/intel.h",
          name + "<" + layout.unit_and_width() + "," + std::to_string(last) + ">",
          {fields.begin() + mlp::kFirstConstant, fields.end()},
          std::move(plan)};
}

class IntelPlanner final : public NetworkPlanner {
 public:
  mlp::Tiling forward_tiling(const NetworkLayout& layout) const override {
    return tilings(layout).forward(layout.layers.packed_bytes() <= layout.info().max_local_bytes);
  }

  mlp::Tiling backward_tiling(const NetworkLayout& layout,
                              const mlp::BackwardShape& shape) const override {
    const DeviceInfo& info = layout.info();
    mlp::Tiling tiling = tilings(layout).backward(shape.order());
    const int n_sub_groups =
        info.sub_groups_per_core / (tilings(layout).has_large_registers(true) ? 2 : 1);
    tiling.min_groups = int(std::max<Index>(
        1, std::min<Index>(n_sub_groups / tiling.sub_groups,
                           info.core_local_bytes / backward_local_bytes(layout, tiling))));
    return tiling;
  }

  const Kernel& forward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                               const mlp::ForwardShape& shape, const KernelName&) const override {
    return layout.device->kernel(
        specialized(layout, "mlp::IntelForward", tiling.resident, shape,
                    describe_forward(layout, tiling)),
        {tiling.sub_groups * layout.n_lanes, forward_local_bytes(layout, tiling),
         tilings(layout).has_large_registers(false)});
  }

  const Kernel& backward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                                const mlp::BackwardShape& shape, const KernelName&) const override {
    return layout.device->kernel(
        specialized(layout, "mlp::IntelBackward", shape.order(), shape,
                    describe_backward(layout, tiling)),
        {tiling.sub_groups * layout.n_lanes, int(backward_local_bytes(layout, tiling)),
         tilings(layout).has_large_registers(true)});
  }

  bool pairs_tiles() const override { return false; }
  bool shares_slabs() const override { return false; }
};

}  // namespace

const NetworkPlanner& intel_planner() {
  static const IntelPlanner planner;
  return planner;
}

}  // namespace tdnn::gpu
