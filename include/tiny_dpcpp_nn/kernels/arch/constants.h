// The values that KernelName::constants gives a kernel when it is loaded.
//
//   constant<kId>(fallback)   `fallback`, a constant, stands in a module that nobody specialises
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

#if !defined(__CUDACC__)
__attribute__((sycl_device)) int __spirv_SpecConstant(int id, int default_value);
#endif

namespace tdnn::kernels::arch {

template <int kId>
TDNN_DEVICE int constant(int fallback) {
#if defined(__CUDACC__)
  constexpr int kValues[] = {TDNN_CONSTANTS 0};
  return kValues[kId];
#else
  return __spirv_SpecConstant(kId, fallback);
#endif
}

}  // namespace tdnn::kernels::arch
