// The part of arch.h that operations use, on the CPU back end. There a sub-group is one lane.
#pragma once

namespace tdnn::kernels::arch {

constexpr int kLanes = 1;

// The CPU back end calls an operation's items directly, so it has no work-groups.
int thread();
int group();
int sub_group();
TDNN_DEVICE int lane() { return 0; }
TDNN_DEVICE void sync_sub_group() {}

template <class T>
TDNN_DEVICE T shuffle(T value, int) {
  return value;
}
template <class T>
TDNN_DEVICE T shuffle_xor(T value, int) {
  return value;
}

template <int N>
TDNN_DEVICE void atomic_add(float* to, const Vec<float, N>& v) {
  for (int i = 0; i < N; i++) {
    float seen, sum;
    __atomic_load(to + i, &seen, __ATOMIC_RELAXED);
    do {
      sum = seen + v[i];
    } while (
        !__atomic_compare_exchange(to + i, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  }
}

// Both round to the nearest, and ties to even.
TDNN_DEVICE unsigned to_bits(Bfloat, float value) {
  const unsigned bits = bit_cast<unsigned>(value);
  return (value == value ? bits + 0x7fff + (bits >> 16 & 1) : ~0u) >> 16;
}
TDNN_DEVICE unsigned to_bits(Half, float value) {
  const unsigned sign = bit_cast<unsigned>(value) >> 16 & 0x8000;
  const float size = __builtin_fabsf(value);
  if (!(size < 65520.f)) return sign | (size == size ? 0x7c00 : 0x7e00);
  // The last place of a float near 0.5 is that of a subnormal half.
  if (size < 0x1p-14f) return sign | (bit_cast<unsigned>(size + 0.5f) - bit_cast<unsigned>(0.5f));
  const unsigned bits = bit_cast<unsigned>(size) - (112u << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

TDNN_DEVICE float from_bits(Bfloat, unsigned bits) { return bit_cast<float>(bits << 16); }
TDNN_DEVICE float from_bits(Half, unsigned bits) {
  const unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
  const unsigned normal = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  const unsigned size = exponent ? normal : bit_cast<unsigned>(float(fraction) * 0x1p-24f);
  return bit_cast<float>((bits & 0x8000) << 16 | size);
}

template <class Format>
TDNN_DEVICE unsigned pack(Format format, float low, float high) {
  return to_bits(format, low) | to_bits(format, high) << 16;
}
template <class Format>
TDNN_DEVICE Vec<float, 2> unpack(Format format, unsigned bits) {
  return {{from_bits(format, bits & 0xffff), from_bits(format, bits >> 16)}};
}

TDNN_DEVICE float exp2(float x) { return __builtin_exp2f(x); }
TDNN_DEVICE float log2(float x) { return __builtin_log2f(x); }
TDNN_DEVICE float rcp(float x) { return 1 / x; }
TDNN_DEVICE float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
TDNN_DEVICE float sin(float x) { return __builtin_sinf(x); }
TDNN_DEVICE float cos(float x) { return __builtin_cosf(x); }

TDNN_DEVICE float floor(float x) { return __builtin_floorf(x); }
TDNN_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TDNN_DEVICE float abs(float x) { return __builtin_fabsf(x); }
// As on a GPU, a NaN loses.
TDNN_DEVICE float min(float a, float b) { return a < b || b != b ? a : b; }
TDNN_DEVICE float max(float a, float b) { return a > b || b != b ? a : b; }

}  // namespace tdnn::kernels::arch
