// The kernel for each of a grid's jobs.
#include "gpu/encoding/grid.h"
#include "gpu/network/layout.h"

namespace tdnn::gpu {

Grid::Grid(std::shared_ptr<Device> device, const EncodingPart& spec)
    : kernels_(std::move(device)), info_(kernels_.device().info()), plan_(spec, info_) {}

const Kernel& Grid::kernel(Job job, const PartCall& call) const {
  kernels::GridShape shape = plan_.shape(call);
  if (job != Job::from_slopes && !shape.keeps_slopes) shape.slope_type = 0;
  const int key = (int(job) * 4 + shape.slope_type) * 16 + shape.keeps_slopes * 8 +
                  shape.first_order * 4 + shape.second_order * 2 + shape.aligned;
  KernelShape launch{kernels::kEncodingThreads, sizeof(kernels::Levels)};
  if (job == Job::local_forward || job == Job::local_scatter) {
    launch = {plan_.local_threads(), plan_.local_bytes()};
  }
  return kernels_.get(key, launch, [&] { return kernel_name(job, shape); });
}

KernelName Grid::kernel_name(Job job, const kernels::GridShape& shape) const {
  const auto grid_kernel = [&](const std::string& header, const std::string& type,
                               const std::string& argument) {
    return KernelName{"encoding/" + header, type + "<" + std::to_string(plan_.n_dims()) + "," +
                                                argument + (argument.empty() ? "" : ",") +
                                                shape_type(shape, info_) + ">"};
  };
  const auto scatter = [&](const std::string& sink) {
    return grid_kernel("grid_scatter.h", "GridScatter", sink);
  };
  const std::string features = std::to_string(plan_.n_features());
  switch (job) {
    case Job::forward: return grid_kernel("grid_forward.h", "GridForward", features);
    case Job::local_forward: return grid_kernel("grid_local_forward.h", "GridLocalForward", "");
    case Job::words_to_rows: return {"encoding/grid_local_forward.h", "WordsToRows"};
    case Job::input_gradient:
      return grid_kernel("grid_input_gradient.h", "GridInputGradient", features);
    case Job::from_slopes: return grid_kernel("grid_slopes.h", "GridFromSlopes", features);
    case Job::scatter_scalars: return scatter("FloatSink<1>");
    case Job::scatter_vectors:
      return scatter("FloatSink<" + std::to_string(std::min(plan_.n_features(), 4)) + ">");
    case Job::scatter_pairs: return scatter("PairingSink");
    case Job::local_scatter: return grid_kernel("grid_local_scatter.h", "GridLocalScatter", "");
    case Job::fixed_point_scatter: return scatter("FixedPointSink");
    case Job::fixed_point_to_float: break;
  }
  return {"encoding/fixed_point.h", "FixedPointToFloat"};
}

std::string shape_type(const kernels::GridShape& shape, const DeviceInfo& info) {
  if (info.policy == Policy::intel) return "Dynamic";
  return "Fixed<" + fields(shape) + ">";
}

}  // namespace tdnn::gpu
