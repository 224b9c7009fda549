// The values that KernelName::constants gives a kernel when it is loaded.
//
//   constant<kId>(fallback)   `fallback`, a constant, stands in a module that nobody specialises
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

#if !defined(__CUDACC__)
__attribute__((sycl_device)) int __spirv_SpecConstant(int id, int default_value);
#endif

namespace tdnn::kernels::arch {

// For what must be known when the source is compiled, which on SYCL is before the values are.
template <int kId>
TDNN_DEVICE constexpr int early_constant(int fallback) {
#if defined(__CUDACC__)
  constexpr int kValues[] = {TDNN_CONSTANTS 0};
  return kId < sizeof(kValues) / sizeof(int) ? kValues[kId % (sizeof(kValues) / sizeof(int))]
                                             : fallback;
#else
  return fallback;
#endif
}

template <int kId>
TDNN_DEVICE int constant(int fallback) {
#if defined(__CUDACC__)
  return early_constant<kId>(fallback);
#else
  return __spirv_SpecConstant(kId, fallback);
#endif
}

}  // namespace tdnn::kernels::arch
