// Launches the Adam kernel.
#include <algorithm>
#include <cmath>

#include "gpu/functions.h"
#include "tiny_dpcpp_nn/kernels/optimizer/args.h"

namespace tdnn::gpu {

void adam_step(Device& device, const AdamStep& step, void* stream) {
  // Takes about 0.1 s on the slowest GPU, and keeps the kernel's indices within 32 bits.
  constexpr Index kLaunchParams = Index(1) << 27;
  constexpr Index kGroupParams = kernels::kAdamThreads * kernels::kAdamRun;

  for (Index first = 0; first < step.n_params; first += kLaunchParams) {
    const Index n = std::min(kLaunchParams, step.n_params - first);
    const kernels::AdamArgs args{int(n),
                                 int(std::clamp(step.n_dense - first, Index(0), n)),
                                 step.params + first,
                                 step.gradients + first,
                                 step.first_moments + first,
                                 step.second_moments + first,
                                 step.steps + first,
                                 step.learning_rate,
                                 step.beta1,
                                 step.beta2,
                                 std::log(step.beta1),
                                 std::log(step.beta2),
                                 step.epsilon,
                                 step.l2_reg};
    device.kernel({"optimizer/adam.h", "Adam"}, {kernels::kAdamThreads})
        .launch(divide_up(n, kGroupParams), args, stream);
  }
}

}  // namespace tdnn::gpu
