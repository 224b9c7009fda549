// exchange(long long*, value) stores a value in global memory, and returns the one that it
// replaced.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

TDNN_DEVICE long long exchange(long long* to, long long value) {
#if defined(__CUDACC__)
  return atomicExch(reinterpret_cast<unsigned long long*>(to), value);
#elif defined(__SYCL_DEVICE_ONLY__)
  return __spirv_AtomicExchange((__attribute__((opencl_global)) long*)to, spirv::device,
                                spirv::relaxed, static_cast<long>(value));
#else
  return __atomic_exchange_n(to, value, __ATOMIC_RELAXED);
#endif
}

}  // namespace tdnn::kernels::arch
