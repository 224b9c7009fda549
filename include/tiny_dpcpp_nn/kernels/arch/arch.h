// All that differs between CUDA and SYCL, other than the matrix step. Both headers define, in
// tdnn::kernels::arch:
//
//   kLanes                                   the sub-group size of kernels with no matrix step
//   thread(), group(), n_groups(), lane(), sub_group()
//   sync_group(), sync_sub_group()           barriers that also order local memory
//   shuffle(value, lane), shuffle_xor(value, mask)
//   atomic_add(float*, Vec<float, N>)        global memory; N is 1, 2 or 4; aligned to the vector
//   store(Vec<T, N>*, Vec<T, N>)             in as few instructions as the alignment allows
//   prefetch<kIsNear>(pointer)               a hint, for the last-level cache or the nearest
//   kLineBytes                               that one prefetch brings
//   pack(Half or Bfloat, low, high), unpack(Half or Bfloat, bits)
//   exp2, log2, rcp, rsqrt, sin, cos         fast, and accurate enough for a 16-bit result
//   floor, fma, abs, min, max
#pragma once

#include "tiny_dpcpp_nn/types.h"

#if defined(__CUDACC__)
#define TDNN_DEVICE __device__ __forceinline__
#define TDNN_INLINE
#else
#define TDNN_DEVICE inline __attribute__((always_inline))
#define TDNN_INLINE __attribute__((always_inline))  // for a lambda
#endif
#if defined(__CUDACC__) || defined(__SYCL_DEVICE_ONLY__)
#define TDNN_UNROLL _Pragma("unroll")
#define TDNN_NO_UNROLL _Pragma("unroll 1")
#else
#define TDNN_UNROLL _Pragma("GCC unroll 16")
#define TDNN_NO_UNROLL _Pragma("GCC unroll 1")
#endif

namespace tdnn::kernels {

// Tags for the 16-bit formats. Values travel two to an `unsigned`, the first in the low half.
struct Half {
  static constexpr DType kDType = DType::float16;
};
struct Bfloat {
  static constexpr DType kDType = DType::bfloat16;
};

// N values, N a power of two, that one instruction can load or store up to 16 bytes of.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T values[N];
  TDNN_DEVICE T& operator[](int i) { return values[i]; }
  TDNN_DEVICE const T& operator[](int i) const { return values[i]; }
};

template <class To, class From>
TDNN_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#if defined(__CUDACC__)
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

// A kernel reads its shape, a struct of ints, through a resolver. This one replaces it with
// constants, for a compiler that runs on demand.
template <int... kValues>
struct Fixed {
  template <class Shape>
  static TDNN_DEVICE constexpr Shape resolve(const Shape&) {
    static_assert(sizeof(Shape) == sizeof...(kValues) * sizeof(int));
    return Shape{kValues...};
  }
};

}  // namespace tdnn::kernels

#if defined(__CUDACC__)
#include "tiny_dpcpp_nn/kernels/arch/cuda.h"
#elif defined(__SYCL_DEVICE_ONLY__)
#include "tiny_dpcpp_nn/kernels/arch/sycl.h"
#else
#include "tiny_dpcpp_nn/kernels/arch/host.h"
#endif
