// Operations for results that must not depend on the order of threads or on a fast approximation:
//
//   atomic_add(long long*, value), atomic_max(unsigned*, value)   global memory
//   fetch_add_local(int*, value)                                  wraps, and returns the old value
//   sqrt                                                          of subnormal numbers too
//   round                                                         to the nearest whole number
//   exp, expm1, log, inverse, inverse_sqrt                        to float32 accuracy
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

#if defined(__CUDACC__)

TDNN_DEVICE void atomic_add(long long* to, long long value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(to), static_cast<unsigned long long>(value));
}
TDNN_DEVICE void atomic_max(unsigned* to, unsigned value) { atomicMax(to, value); }
TDNN_DEVICE int fetch_add_local(int* to, int value) { return atomicAdd(to, value); }
TDNN_DEVICE float sqrt(float x) { return sqrtf(x); }
TDNN_DEVICE float round(float x) { return rintf(x); }
TDNN_DEVICE float expm1(float x) { return expm1f(x); }
TDNN_DEVICE float exp(float x) { return expf(x); }
TDNN_DEVICE float log(float x) { return logf(x); }
TDNN_DEVICE float inverse(float x) { return rcp(x); }
TDNN_DEVICE float inverse_sqrt(float x) { return rsqrt(x); }

#elif defined(__SYCL_DEVICE_ONLY__)

TDNN_DEVICE void atomic_add(long long* to, long long value) {
  __spirv_AtomicIAdd((__attribute__((opencl_global)) long*)to, spirv::device, spirv::relaxed,
                     static_cast<long>(value));
}
TDNN_DEVICE void atomic_max(unsigned* to, unsigned value) {
  __spirv_AtomicUMax((__attribute__((opencl_global)) unsigned*)to, spirv::device, spirv::relaxed,
                     value);
}
TDNN_DEVICE int fetch_add_local(int* to, int value) {
  return __spirv_AtomicIAdd((__attribute__((opencl_local)) int*)to, spirv::work_group,
                            spirv::relaxed, value);
}
TDNN_DEVICE float sqrt(float x) { return __spirv_ocl_sqrt(x); }
TDNN_DEVICE float round(float x) { return __spirv_ocl_rint(x); }
TDNN_DEVICE float expm1(float x) { return __spirv_ocl_expm1(x); }
TDNN_DEVICE float exp(float x) { return __spirv_ocl_exp(x); }
TDNN_DEVICE float log(float x) { return __spirv_ocl_log(x); }
TDNN_DEVICE float inverse(float x) { return 1 / x; }
TDNN_DEVICE float inverse_sqrt(float x) { return __spirv_ocl_rsqrt(x); }

#else

TDNN_DEVICE void atomic_add(long long* to, long long value) {
  __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
TDNN_DEVICE void atomic_max(unsigned* to, unsigned value) {
  unsigned seen = __atomic_load_n(to, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(to, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}
TDNN_DEVICE float sqrt(float x) { return __builtin_sqrtf(x); }
TDNN_DEVICE float expm1(float x) { return __builtin_expm1f(x); }
TDNN_DEVICE float exp(float x) { return __builtin_expf(x); }
TDNN_DEVICE float log(float x) { return __builtin_logf(x); }
TDNN_DEVICE float inverse(float x) { return rcp(x); }
TDNN_DEVICE float inverse_sqrt(float x) { return rsqrt(x); }

#endif

}  // namespace tdnn::kernels::arch
