// The C++ API's way to the Adam operation.
#include "operations/operation.h"
#include "tiny_dpcpp_nn/kernels/training/adam.h"

namespace tdnn {

void Backend::run(const OperationCall& call, const Context&) const {
  throw Unavailable(description() + " does not have the operation " + call.type.name);
}

void Backend::adam_step(const AdamStep& s, const Context& context) const {
  if (s.n_params <= 0) return;
  const std::pair<const char*, const void*> arrays[] = {{"params", s.params},
                                                        {"gradients", s.gradients},
                                                        {"first_moments", s.first_moments},
                                                        {"second_moments", s.second_moments},
                                                        {"steps", s.steps}};
  for (const auto& [name, array] : arrays) {
    if (!array) throw std::invalid_argument(std::string("this call needs ") + name);
  }
  kernels::Adam adam{};
  adam.n_params = s.n_params;
  adam.n_dense = s.n_dense;
  adam.params = s.params;
  adam.gradients = s.gradients;
  adam.first_moments = s.first_moments;
  adam.second_moments = s.second_moments;
  adam.steps = s.steps;
  adam.learning_rate = s.learning_rate;
  adam.beta1 = s.beta1;
  adam.beta2 = s.beta2;
  adam.epsilon = s.epsilon;
  adam.l2_reg = s.l2_reg;
  adam.take_logarithms();
  OperationCall call(operation_type("Adam"));
  call.set(adam);
  run(call, context);
}

}  // namespace tdnn
