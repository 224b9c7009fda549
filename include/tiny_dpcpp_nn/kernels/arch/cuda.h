// The operations of arch.h on CUDA. Defining TDNN_PORTABLE turns off what needs sm_90.
#pragma once

#if __CUDA_ARCH__ >= 900 && !defined(TDNN_PORTABLE)
#define TDNN_HOPPER 1
#else
#define TDNN_HOPPER 0
#endif

namespace tdnn::kernels::arch {

constexpr int kLanes = 32;

TDNN_DEVICE int thread() { return threadIdx.x; }
TDNN_DEVICE int group() { return blockIdx.x; }
TDNN_DEVICE int n_groups() { return gridDim.x; }
TDNN_DEVICE int lane() { return threadIdx.x % kLanes; }
TDNN_DEVICE int sub_group() { return threadIdx.x / kLanes; }

TDNN_DEVICE void sync_group() { __syncthreads(); }
TDNN_DEVICE void sync_sub_group() { __syncwarp(); }

template <class T>
TDNN_DEVICE T shuffle(T value, int from_lane) {
  return __shfl_sync(~0u, value, from_lane);
}
template <class T>
TDNN_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

template <int N>
TDNN_DEVICE void atomic_add(float* to, const Vec<float, N>& v) {
  if constexpr (TDNN_HOPPER && N == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(v[0]), "f"(v[1]),
                 "f"(v[2]), "f"(v[3]));
  } else if constexpr (TDNN_HOPPER && N == 2) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(v[0]), "f"(v[1]));
  } else {
    TDNN_UNROLL
    for (int i = 0; i < N; i++) atomicAdd(to + i, v[i]);
  }
}

template <class T, int N>
TDNN_DEVICE void store(Vec<T, N>* to, const Vec<T, N>& v) {
  *to = v;
}

constexpr int kLineBytes = 32;
template <bool kIsNear = false>
TDNN_DEVICE void prefetch(const void* address) {
  if constexpr (kIsNear) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
  } else {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  }
}

#if __CUDA_ARCH__ >= 800
TDNN_DEVICE unsigned pack(Half, float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
TDNN_DEVICE unsigned pack(Bfloat, float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#else
TDNN_DEVICE unsigned pack(Half, float low, float high) {
  unsigned bits;
  asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(bits)
      : "f"(low), "f"(high));
  return bits;
}
TDNN_DEVICE unsigned pack(Bfloat, float low, float high) {
  const auto to_nearest_even = [](float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return to_nearest_even(low) | to_nearest_even(high) << 16;
}
#endif
TDNN_DEVICE Vec<float, 2> unpack(Half, unsigned bits) {
  Vec<float, 2> v;
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(v[0]), "=f"(v[1])
      : "r"(bits));
  return v;
}
TDNN_DEVICE Vec<float, 2> unpack(Bfloat, unsigned bits) {
  return {{__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000u)}};
}

#define TDNN_APPROXIMATE(name, instruction)                        \
  TDNN_DEVICE float name(float x) {                                \
    float y;                                                       \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); \
    return y;                                                      \
  }
TDNN_APPROXIMATE(exp2, "ex2")
TDNN_APPROXIMATE(log2, "lg2")
TDNN_APPROXIMATE(rcp, "rcp")
TDNN_APPROXIMATE(rsqrt, "rsqrt")
TDNN_APPROXIMATE(sin, "sin")
TDNN_APPROXIMATE(cos, "cos")
#undef TDNN_APPROXIMATE

TDNN_DEVICE float floor(float x) { return floorf(x); }
TDNN_DEVICE float fma(float a, float b, float c) { return fmaf(a, b, c); }
TDNN_DEVICE float abs(float x) { return fabsf(x); }
TDNN_DEVICE float min(float a, float b) { return fminf(a, b); }
TDNN_DEVICE float max(float a, float b) { return fmaxf(a, b); }

}  // namespace tdnn::kernels::arch
