#include "gpu/operations.h"

#include <algorithm>

namespace tdnn::gpu {

const Kernel& OperationLauncher::kernel(const OperationType& type) const {
  auto& known = kernels_[&type - operation_types().data()];
  if (!known) known = &device_.kernel({type.header, type.name}, {type.n_threads});
  return *known;
}

void OperationLauncher::run(const OperationCall& call, void* stream) const {
  const DeviceInfo& info = device_.info();
  const Index group_items = call.type.n_threads / (call.type.is_per_sub_group ? info.n_lanes : 1);
  Index launch_items = Index(1) << 30;
  if (info.max_launch_work > 0) {
    const double n_affordable = info.max_launch_work / call.item_cost;
    launch_items = std::clamp<double>(n_affordable, group_items * info.n_cores, launch_items);
  }
  OperationCall::Launch launch = call.launch;
  for (; launch.begin < call.n_items(); launch.begin = launch.end) {
    launch.end = std::min(launch.begin + launch_items, call.n_items());
    kernel(call.type).launch(divide_up(launch.end - launch.begin, group_items), &launch,
                             call.type.launch_bytes, stream);
  }
}

}  // namespace tdnn::gpu
