// Intel's policy: the kernels of mlp/narrow/intel.h and mlp/wide/intel.h, which serve any depth.
#include <algorithm>

#include "gpu/network/layout.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"
#include "tiny_dpcpp_nn/kernels/mlp/intel_tilings.h"

namespace tdnn::gpu {
namespace {

constexpr const char* kNarrowHeader = "mlp/narrow/intel.h";
constexpr const char* kWideHeader = "mlp/wide/intel.h";

mlp::IntelTilings tilings(const NetworkLayout& layout) {
  return {layout.n_lanes, layout.info().matrix_unit == MatrixUnit::plain, layout.width};
}

bool is_narrow(const NetworkLayout& layout, int order) {
  return !layout.is_wide && tilings(layout).is_narrow(order);
}

mlp::Tiling narrow_backward(const NetworkLayout& layout, int order) {
  const mlp::Tiling local = tilings(layout).backward(order, true);
  const bool is_local = layout.info().choices.local_backward &&
                        tilings(layout).has_local_backward(order) &&
                        backward_local_bytes(layout, local) <= layout.info().max_local_bytes;
  return is_local ? local : tilings(layout).backward(order, false);
}

// The sizes that a kernel is specialised for, with 0 for the others. Forward is order 0.
LayerTable constant_sizes(const NetworkLayout& layout, const mlp::Tiling& tiling, int order) {
  if (tiling.ring || !layout.info().choices.constant_sizes) return {};
  if (order && tilings(layout).is_plain) return {};
  // The widths spare a test for each column. Only Arc B's backward gains from the depth.
  LayerTable sizes = layout.layers;
  if (!order || layout.n_lanes == 8) sizes.n_hidden = 0;
  // A device's widest narrow backward kernels fill the registers, and spill once a constant removes
  // or unrolls an inner loop.
  if (order && layout.n_lanes == 8 && layout.width == 64 && sizes.n_inputs <= 16)
    sizes.n_inputs = 0;
  if (layout.n_lanes == 16 && layout.width * order == 128) {
    sizes.n_inputs = 0;
    if (sizes.n_hidden == 2 || sizes.bias) sizes.n_hidden = 0;
  }
  return sizes;
}

// Of a kernel that has large registers wherever the device offers them.
int groups_that_fit(const NetworkLayout& layout, int sub_groups, Index local_bytes) {
  const DeviceInfo& info = layout.info();
  const int room = info.sub_groups_per_core / (tilings(layout).has_large_registers(true) ? 2 : 1);
  return std::max(1, std::min(room / sub_groups, int(info.core_local_bytes / local_bytes)));
}

// Adds the constants that describe a forward kernel's encoding, or say that it has none.
KernelName with_source(KernelName name, const KernelName& source) {
  name.constants.resize(kernels::kFirstEncodingConstant +
                        sizeof(kernels::SpecializedEncoding) / sizeof(int));
  std::copy(source.constants.begin(), source.constants.end(),
            name.constants.begin() + kernels::kFirstEncodingConstant);
  return name;
}

class IntelPlanner final : public NetworkPlanner {
 public:
  mlp::Tiling forward_tiling(const NetworkLayout& layout) const override {
    if (is_narrow(layout, 0)) {
      return tilings(layout).forward(layout.layers.packed_bytes() <= layout.info().max_local_bytes);
    }
    mlp::Tiling tiling = tilings(layout).wide();
    tiling.min_groups =
        groups_that_fit(layout, tiling.sub_groups, forward_local_bytes(layout, tiling));
    return tiling;
  }

  mlp::Tiling backward_tiling(const NetworkLayout& layout,
                              const mlp::BackwardShape& shape) const override {
    mlp::Tiling tiling = is_narrow(layout, shape.order()) && !layout.chooses_wide_backward()
                             ? narrow_backward(layout, shape.order())
                             : tilings(layout).wide();
    tiling.min_groups =
        groups_that_fit(layout, tiling.sub_groups, backward_local_bytes(layout, tiling));
    return tiling;
  }

  mlp::PanelTiling panel_tiling(const NetworkLayout& layout) const override {
    mlp::PanelTiling tiling = tilings(layout).panels();
    tiling.min_groups = groups_that_fit(layout, tiling.sub_groups, tiling.local_bytes());
    return tiling;
  }

  const Kernel& forward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                               const mlp::ForwardShape& shape,
                               const KernelName& source) const override {
    const std::string type = tiling.ring ? "mlp::IntelWideForward<" + layout.unit()
                                         : "mlp::IntelForward<" + layout.unit_and_width() + "," +
                                               std::to_string(tiling.resident);
    return layout.device->kernel(
        with_source({tiling.ring ? kWideHeader : kNarrowHeader, type + ">",
                     constants_of(shape, constant_sizes(layout, tiling, 0)),
                     describe_forward(layout, tiling)},
                    source),
        {tiling.sub_groups * layout.n_lanes, forward_local_bytes(layout, tiling),
         tilings(layout).has_large_registers(false)});
  }

  const Kernel& backward_kernel(const NetworkLayout& layout, const mlp::Tiling& tiling,
                                const mlp::BackwardShape& shape, const KernelName&) const override {
    const std::string type = tiling.ring ? "mlp::IntelWideBackward<" + layout.unit()
                                         : "mlp::IntelBackward<" + layout.unit_and_width();
    return layout.device->kernel(
        {tiling.ring ? kWideHeader : kNarrowHeader,
         type + "," + std::to_string(shape.order()) + (tiling.resident ? ",true>" : ">"),
         constants_of(shape, constant_sizes(layout, tiling, shape.order())),
         describe_backward(layout, tiling)},
        {tiling.sub_groups * layout.n_lanes, int(backward_local_bytes(layout, tiling)),
         tilings(layout).has_large_registers(true)});
  }

  const Kernel& panel_kernel(const NetworkLayout& layout,
                             const mlp::PanelTiling& tiling) const override {
    return layout.device->kernel({kWideHeader, "mlp::IntelRecordGradients<" + layout.unit() + ">"},
                                 {tiling.sub_groups * layout.n_lanes, tiling.local_bytes(),
                                  tilings(layout).has_large_registers(true)});
  }

  bool has_room(const NetworkLayout&, const mlp::Tiling&, Index) const override { return false; }
  Index segment_bytes(const NetworkLayout& layout) const override {
    return layout.layers.packed_bytes();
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
