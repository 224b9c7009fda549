// The kernel for each of a grid's jobs.
#include "gpu/encoding/grid.h"

namespace tdnn::gpu {

Grid::Grid(std::shared_ptr<Device> device, const EncodingPart& spec)
    : device_(std::move(device)), info_(device_->info()), plan_(spec, info_) {}

const Kernel& Grid::kernel(Job job, const PartCall& call) const {
  kernels::GridShape shape = plan_.shape(call);
  if (job != Job::from_slopes && !shape.keeps_slopes) shape.slope_type = 0;
  shape.writes_words = job == Job::forward_to_words;
  const auto constants = as_array(shape);
  return kernels_.get({job, constants}, [&]() -> const Kernel& {
    KernelShape launch{kernels::kEncodingThreads, sizeof(kernels::Levels)};
    if (job == Job::local_forward || job == Job::local_scatter) {
      launch = {plan_.local_threads(), plan_.local_bytes()};
    }
    // These would spill on Arc A, which has half the registers of the later ones.
    const bool is_heavy = plan_.n_dims() > 3 || plan_.n_features() > 4 ||
                          job == Job::input_gradient || shape.keeps_slopes;
    launch.large_registers = is_heavy && info_.matrix_unit == MatrixUnit::xmx8;
    KernelName name = kernel_name(job);
    if (name.type.back() == '>') name.constants = {constants.begin(), constants.end()};
    return device_->kernel(name, launch);
  });
}

KernelName Grid::kernel_name(Job job) const {
  const auto grid_kernel = [&](const std::string& header, const std::string& type,
                               const std::string& argument) {
    return KernelName{"encoding/" + header, type + "<" + std::to_string(plan_.n_dims()) +
                                                (argument.empty() ? "" : ",") + argument + ">"};
  };
  const auto scatter = [&](const std::string& sink) {
    return grid_kernel("grid_scatter.h", "GridScatter", sink);
  };
  const std::string features = std::to_string(plan_.n_features());
  switch (job) {
    case Job::forward:
    case Job::forward_to_words: return grid_kernel("grid_forward.h", "GridForward", features);
    case Job::cast: return {"encoding/grid_forward.h", "CastTable"};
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

}  // namespace tdnn::gpu
