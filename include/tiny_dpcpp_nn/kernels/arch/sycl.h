// The operations of arch.h on SYCL devices.
//
// They are written on the SPIR-V built-ins that the DPC++ compiler declares by itself, which are
// what sycl.hpp lowers to. Parsing that header would take longer than compiling most kernels.
#pragma once

// Built-in variables in their function form, which every driver's SPIR-V reader accepts.
#define TDNN_BUILT_IN __attribute__((sycl_device, const))
TDNN_BUILT_IN unsigned long __spirv_BuiltInLocalInvocationId(int);
TDNN_BUILT_IN unsigned long __spirv_BuiltInWorkgroupId(int);
TDNN_BUILT_IN unsigned long __spirv_BuiltInNumWorkgroups(int);
TDNN_BUILT_IN unsigned __spirv_BuiltInSubgroupLocalInvocationId();
TDNN_BUILT_IN unsigned __spirv_BuiltInSubgroupId();
TDNN_BUILT_IN unsigned short __spirv_ConvertFToBF16INTEL(float);
#undef TDNN_BUILT_IN
extern "C" __attribute__((sycl_device)) void __builtin_IB_lsc_prefetch_global_uint(
    const __attribute__((opencl_global)) unsigned* address, int offset, int caches);

namespace tdnn::kernels::arch {

namespace spirv {

enum Scope : int { device = 1, work_group = 2, sub_group = 3 };
enum Semantics : int { relaxed = 0, acquire_release = 0x8, local_memory = 0x100 };

using GlobalFloat = __attribute__((opencl_global)) float;
using Half2 = _Float16 __attribute__((ext_vector_type(2)));
using Short2 = unsigned short __attribute__((ext_vector_type(2)));

}  // namespace spirv

constexpr int kLanes = 16;

TDNN_DEVICE int thread() { return __spirv_BuiltInLocalInvocationId(0); }
TDNN_DEVICE int group() { return __spirv_BuiltInWorkgroupId(0); }
TDNN_DEVICE int n_groups() { return __spirv_BuiltInNumWorkgroups(0); }
TDNN_DEVICE int lane() { return __spirv_BuiltInSubgroupLocalInvocationId(); }
TDNN_DEVICE int sub_group() { return __spirv_BuiltInSubgroupId(); }

TDNN_DEVICE void sync_group() {
  __spirv_ControlBarrier(spirv::work_group, spirv::work_group,
                         spirv::acquire_release | spirv::local_memory);
}
TDNN_DEVICE void sync_sub_group() {
  __spirv_ControlBarrier(spirv::sub_group, spirv::sub_group,
                         spirv::acquire_release | spirv::local_memory);
}

template <class T>
TDNN_DEVICE T shuffle(T value, int from_lane) {
  return __spirv_SubgroupShuffleINTEL(value, static_cast<unsigned>(from_lane));
}
template <class T>
TDNN_DEVICE T shuffle_xor(T value, int mask) {
  return __spirv_SubgroupShuffleXorINTEL(value, static_cast<unsigned>(mask));
}

template <int N>
TDNN_DEVICE void atomic_add(float* to, const Vec<float, N>& v) {
  TDNN_UNROLL
  for (int i = 0; i < N; i++) {
    __spirv_AtomicFAddEXT((spirv::GlobalFloat*)to + i, spirv::device, spirv::relaxed, v[i]);
  }
}

// A plain assignment of the struct would be split into one message for each element.
template <class T, int N>
TDNN_DEVICE void store(Vec<T, N>* to, const Vec<T, N>& v) {
  typedef T Vector __attribute__((ext_vector_type(N), aligned(alignof(Vec<T, N>))));
  Vector vector;
  TDNN_UNROLL
  for (int i = 0; i < N; i++) vector[i] = v[i];
  *reinterpret_cast<Vector*>(to) = vector;
}

// Intel's compiler drops the portable prefetch. It has its own, which every GPU with XMX takes.
constexpr int kLineBytes = 64;
template <bool kIsNear = false>
TDNN_DEVICE void prefetch([[maybe_unused]] const void* address) {
#if defined(TDNN_HAS_XMX) && !defined(TDNN_EMULATE_MATRIX)
  constexpr int kLastLevel = 2, kAllLevels = 4;
  __builtin_IB_lsc_prefetch_global_uint((const __attribute__((opencl_global)) unsigned*)address, 0,
                                        kIsNear ? kAllLevels : kLastLevel);
#endif
}

TDNN_DEVICE unsigned pack(Half, float low, float high) {
  return bit_cast<unsigned>(spirv::Half2{static_cast<_Float16>(low), static_cast<_Float16>(high)});
}

// Devices with XMX convert in one instruction. The others, and the CPU device, lack the extension.
TDNN_DEVICE unsigned short to_bfloat(float value) {
#if defined(TDNN_HAS_XMX)
  return __spirv_ConvertFToBF16INTEL(value);
#else
  const unsigned bits = bit_cast<unsigned>(value);
  return (value == value ? bits + 0x7fff + (bits >> 16 & 1) : ~0u) >> 16;
#endif
}
TDNN_DEVICE unsigned pack(Bfloat, float low, float high) {
  return bit_cast<unsigned>(spirv::Short2{to_bfloat(low), to_bfloat(high)});
}

TDNN_DEVICE Vec<float, 2> unpack(Half, unsigned bits) {
  const auto pair = bit_cast<spirv::Half2>(bits);
  return {{static_cast<float>(pair[0]), static_cast<float>(pair[1])}};
}
TDNN_DEVICE Vec<float, 2> unpack(Bfloat, unsigned bits) {
  return {{bit_cast<float>(bits << 16), bit_cast<float>(bits & 0xffff0000u)}};
}

TDNN_DEVICE float exp2(float x) { return __spirv_ocl_native_exp2(x); }
TDNN_DEVICE float log2(float x) { return __spirv_ocl_native_log2(x); }
TDNN_DEVICE float rcp(float x) { return __spirv_ocl_native_recip(x); }
TDNN_DEVICE float rsqrt(float x) { return __spirv_ocl_native_rsqrt(x); }
TDNN_DEVICE float sin(float x) { return __spirv_ocl_native_sin(x); }
TDNN_DEVICE float cos(float x) { return __spirv_ocl_native_cos(x); }

TDNN_DEVICE float floor(float x) { return __spirv_ocl_floor(x); }
TDNN_DEVICE float fma(float a, float b, float c) { return __spirv_ocl_fma(a, b, c); }
TDNN_DEVICE float abs(float x) { return __spirv_ocl_fabs(x); }
TDNN_DEVICE float min(float a, float b) { return __spirv_ocl_fmin(a, b); }
TDNN_DEVICE float max(float a, float b) { return __spirv_ocl_fmax(a, b); }

}  // namespace tdnn::kernels::arch
