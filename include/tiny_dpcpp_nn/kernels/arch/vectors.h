// Loads and stores of N adjacent 32-bit values in global memory, in as few instructions as can be:
//
//   kVectorAlignment<N>                     what the address needs, in bytes
//   load_vector<N>(from), store_vector(to, values)
//   load_unchanging(row, column)            one float that no store of this kernel can change
//   load_table<N>(from, whole_line)         a vector of such, and on a miss perhaps its cache line
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

#if !defined(__SYCL_DEVICE_ONLY__)

template <int N>
constexpr int kVectorAlignment = alignof(Vec<int, N>);

template <int N, class T>
TDNN_DEVICE Vec<T, N> load_vector(const T* from) {
  return *reinterpret_cast<const Vec<T, N>*>(from);
}

template <int N, class T>
TDNN_DEVICE void store_vector(T* to, const Vec<T, N>& values) {
  *reinterpret_cast<Vec<T, N>*>(to) = values;
}

// The address is added up in here, or the compiler would multiply the row's out for each column.
TDNN_DEVICE float load_unchanging(const float* row, int column) {
  float value;
  asm("{.reg .u64 at; mad.wide.s32 at, %2, 4, %1; ld.global.nc.f32 %0, [at];}"
      : "=f"(value)
      : "l"(row), "r"(column));
  return value;
}

template <int N, class T>
TDNN_DEVICE Vec<T, N> load_table(const T* from, bool whole_line) {
  Vec<unsigned, N> v;
#define TDNN_LOAD(hint)                                                                      \
  if constexpr (N == 1) {                                                                    \
    asm("ld.global.nc" hint ".b32 %0, [%1];" : "=r"(v[0]) : "l"(from));                      \
  } else if constexpr (N == 2) {                                                             \
    asm("ld.global.nc" hint ".v2.b32 {%0, %1}, [%2];" : "=r"(v[0]), "=r"(v[1]) : "l"(from)); \
  } else {                                                                                   \
    asm("ld.global.nc" hint ".v4.b32 {%0, %1, %2, %3}, [%4];"                                \
        : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])                                     \
        : "l"(from));                                                                        \
  }
  if (whole_line) {  // needs sm_75
    TDNN_LOAD(".L2::128B")
  } else {
    TDNN_LOAD("")
  }
#undef TDNN_LOAD
  return bit_cast<Vec<T, N>>(v);
}

#else

TDNN_DEVICE float load_unchanging(const float* row, int column) { return row[column]; }

template <int N>
constexpr int kVectorAlignment = 4;

// A struct that is copied whole and then indexed ends up in scratch memory on Intel GPUs.
template <class T, int N>
struct Native {
  typedef T Vector __attribute__((ext_vector_type(N), aligned(4)));
};

template <int N, class T>
TDNN_DEVICE Vec<T, N> load_vector(const T* from) {
  if constexpr (N == 1) {
    return {{*from}};
  } else {
    const auto vector = *reinterpret_cast<const typename Native<T, N>::Vector*>(from);
    Vec<T, N> values;
    TDNN_UNROLL
    for (int i = 0; i < N; i++) values[i] = vector[i];
    return values;
  }
}

template <int N, class T>
TDNN_DEVICE void store_vector(T* to, const Vec<T, N>& values) {
  typename Native<T, N>::Vector vector;
  TDNN_UNROLL
  for (int i = 0; i < N; i++) vector[i] = values[i];
  *reinterpret_cast<typename Native<T, N>::Vector*>(to) = vector;
}

template <int N, class T>
TDNN_DEVICE Vec<T, N> load_table(const T* from, bool) {
  return load_vector<N>(from);
}

#endif

}  // namespace tdnn::kernels::arch
