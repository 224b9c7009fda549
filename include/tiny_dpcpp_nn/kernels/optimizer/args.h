// What the host passes to the Adam kernel.
#pragma once

#include "tiny_dpcpp_nn/types.h"

namespace tdnn::kernels {

constexpr int kAdamThreads = 256;
constexpr int kAdamRun = 4;  // the parameters of one thread

// As AdamStep, with the natural logarithms of the betas.
struct AdamArgs {
  int n_params;
  int n_dense;
  float* params;
  const float* gradients;
  float* first_moments;
  float* second_moments;
  int* steps;
  float learning_rate;
  float beta1;
  float beta2;
  float log_beta1;
  float log_beta2;
  float epsilon;
  float l2_reg;
};

}  // namespace tdnn::kernels
