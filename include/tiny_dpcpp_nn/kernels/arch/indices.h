// Arithmetic on indices and addresses. CUDA's compiler makes twice the instructions of the plain
// forms.
//
//   to_int(whole)                     some int for a float that is huge or NaN
//   multiply_high(a, b)               the upper half of the product
//   offset_by(address, count, bytes)  in global memory
//   smaller(a, b)
//   unknown(value)                    the value, of which the compiler then knows nothing
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

#if defined(__CUDACC__)

TDNN_DEVICE int to_int(float whole) { return __float2int_rz(whole); }
TDNN_DEVICE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }

template <class T>
TDNN_DEVICE T* offset_by(T* address, unsigned count, unsigned bytes) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(bytes));
  __builtin_assume(__isGlobal(address));
  return address;
}

TDNN_DEVICE unsigned smaller(unsigned a, unsigned b) {
  asm("min.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

TDNN_DEVICE unsigned unknown(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

#else

TDNN_DEVICE int to_int(float whole) { return int(min(max(whole, -2147483648.f), 2147483520.f)); }
TDNN_DEVICE unsigned multiply_high(unsigned a, unsigned b) {
  return static_cast<unsigned long long>(a) * b >> 32;
}

template <class T>
TDNN_DEVICE T* offset_by(T* address, unsigned count, unsigned bytes) {
  return address + Index(count) * (bytes / sizeof(T));
}

TDNN_DEVICE unsigned smaller(unsigned a, unsigned b) { return a < b ? a : b; }
TDNN_DEVICE unsigned unknown(unsigned value) { return value; }

#endif

}  // namespace tdnn::kernels::arch
