// One step of the extension cl_intel_subgroup_matrix_multiply_accumulate: C += A B, with A of 8 x
// 16 and B of 16 x kLanes. Lane l holds
//
//   a[m]   A[m][2l] and A[m][2l + 1] in sub-groups of 8, or A[m][l] in sub-groups of 16
//   b[j]   B[2j][l] and B[2j + 1][l]
//   c[m]   C[m][l]
//
// Defining TDNN_EMULATE_MATRIX replaces the instruction with plain arithmetic. It also replaces
// what else the CPU device lacks: 2-D block reads, and the block reads and writes of A in local
// memory.
#pragma once

namespace tdnn::kernels::xmx {

using Words = int __attribute__((ext_vector_type(8)));
using Shorts = short __attribute__((ext_vector_type(8)));
using Floats = float __attribute__((ext_vector_type(8)));
using UnsignedWords = unsigned __attribute__((ext_vector_type(8)));
using UnsignedShorts = unsigned short __attribute__((ext_vector_type(8)));
using SixteenShorts = unsigned short __attribute__((ext_vector_type(16)));
using Coordinates = int __attribute__((ext_vector_type(2)));
using Pair = short __attribute__((ext_vector_type(2)));
typedef Words LooseWords __attribute__((aligned(16)));
typedef Floats LooseFloats __attribute__((aligned(16)));

template <int kLanes>
struct LeftTypes {
  using Element = int;
  using Vector = Words;
  using Unsigned = UnsignedWords;
  using Stored = unsigned;
};
template <>
struct LeftTypes<16> {
  using Element = short;
  using Vector = Shorts;
  using Unsigned = UnsignedShorts;
  using Stored = unsigned short;
};
template <int kLanes>
using Left = typename LeftTypes<kLanes>::Vector;
template <int kLanes>
using LeftElement = typename LeftTypes<kLanes>::Element;

}  // namespace tdnn::kernels::xmx

#define TDNN_BUILT_IN __attribute__((sycl_device, convergent))
#define TDNN_MATRIX_MAD(name)                                                            \
  TDNN_BUILT_IN __attribute__((const)) tdnn::kernels::xmx::Floats name(                  \
      tdnn::kernels::xmx::Words, tdnn::kernels::xmx::Words, tdnn::kernels::xmx::Floats); \
  TDNN_BUILT_IN __attribute__((const)) tdnn::kernels::xmx::Floats name(                  \
      tdnn::kernels::xmx::Shorts, tdnn::kernels::xmx::Words, tdnn::kernels::xmx::Floats);
TDNN_MATRIX_MAD(intel_sub_group_f16_f16_matrix_mad_k16)
TDNN_MATRIX_MAD(intel_sub_group_bf16_bf16_matrix_mad_k16)
#undef TDNN_MATRIX_MAD
template <class Result, class Pointer>
TDNN_BUILT_IN Result __spirv_SubgroupBlockReadINTEL(Pointer);
template <class Pointer, class Value>
TDNN_BUILT_IN void __spirv_SubgroupBlockWriteINTEL(Pointer, Value);
// Of cl_intel_subgroup_2d_block_io. The surface's width and pitch are in bytes.
#define TDNN_BLOCK_READ(n_rows)                                                       \
  TDNN_BUILT_IN void intel_sub_group_2d_block_read_16b_##n_rows##r16x2c(              \
      __attribute__((opencl_global)) void* surface, int width, int height, int pitch, \
      tdnn::kernels::xmx::Coordinates, __attribute__((opencl_private)) unsigned short* to);
TDNN_BLOCK_READ(8)
TDNN_BLOCK_READ(16)
TDNN_BLOCK_READ(32)
#undef TDNN_BLOCK_READ
#undef TDNN_BUILT_IN

namespace tdnn::kernels::xmx {

#if defined(TDNN_EMULATE_MATRIX)
constexpr bool kIsEmulated = true;
#else
constexpr bool kIsEmulated = false;
#endif

// A row-major 8 x 16 matrix is the left operand as it lies in the registers: one block read.
template <int kLanes, bool kLocal>
TDNN_DEVICE Left<kLanes> load_left(const char* matrix) {
  using Stored = const typename LeftTypes<kLanes>::Stored;
  using Unsigned = typename LeftTypes<kLanes>::Unsigned;
  if constexpr (kLocal && kIsEmulated) {
    Unsigned left;
    TDNN_UNROLL
    for (int m = 0; m < 8; m++) {
      left[m] = ((__attribute__((opencl_local)) Stored*)matrix)[m * kLanes + arch::lane()];
    }
    return Left<kLanes>(left);
  } else if constexpr (kLocal) {
    return Left<kLanes>(
        __spirv_SubgroupBlockReadINTEL<Unsigned>((__attribute__((opencl_local)) Stored*)matrix));
  } else {
    return Left<kLanes>(
        __spirv_SubgroupBlockReadINTEL<Unsigned>((__attribute__((opencl_global)) Stored*)matrix));
  }
}

// One message, in sub-groups of 16. `surface` is aligned to 64 bytes, and has rows of two halves
// of 16 values. Lane l gets value l of each row's first half, and then of each row's second.
template <int kRows>
TDNN_DEVICE void load_2d(unsigned short (&values)[2 * kRows], const char* surface, int first_row) {
  const auto from = (__attribute__((opencl_global)) unsigned short*)surface;
  const auto to = (__attribute__((opencl_private)) unsigned short*)values;
  const Coordinates at{0, first_row};
  constexpr int kAnyHeight = 1 << 22;
  if constexpr (kIsEmulated) {
    TDNN_UNROLL
    for (int i = 0; i < 2 * kRows; i++) {
      values[i] = from[(first_row + i % kRows) * 32 + i / kRows * 16 + arch::lane()];
    }
  } else if constexpr (kRows == 8) {
    intel_sub_group_2d_block_read_16b_8r16x2c(from, 64, kAnyHeight, 64, at, to);
  } else if constexpr (kRows == 16) {
    intel_sub_group_2d_block_read_16b_16r16x2c(from, 64, kAnyHeight, 64, at, to);
  } else {
    static_assert(kRows == 32);
    intel_sub_group_2d_block_read_16b_32r16x2c(from, 64, kAnyHeight, 64, at, to);
  }
}

// To local memory.
template <int kLanes>
TDNN_DEVICE void store_left(char* matrix, Left<kLanes> left) {
  auto* const to = (__attribute__((opencl_local)) typename LeftTypes<kLanes>::Stored*)matrix;
  if constexpr (kIsEmulated) {
    TDNN_UNROLL
    for (int m = 0; m < 8; m++) to[m * kLanes + arch::lane()] = left[m];
  } else {
    __spirv_SubgroupBlockWriteINTEL(to, typename LeftTypes<kLanes>::Unsigned(left));
  }
}

// Inlined, this would make the kernels too large for a driver to compile in reasonable time.
template <class T, int kLanes>
__attribute__((noinline)) Floats emulated_multiply_add(Left<kLanes> a, Words b, Floats c) {
  TDNN_UNROLL
  for (int m = 0; m < 8; m++) {
    const Vec<float, 2> left = arch::unpack(T{}, a[m]);
    TDNN_UNROLL
    for (int k = 0; k < 16; k++) {
      const float weight =
          kLanes == 8 ? arch::shuffle(left[k % 2], k / 2) : arch::shuffle(left[0], k);
      c[m] = arch::fma(weight, arch::unpack(T{}, b[k / 2])[k % 2], c[m]);
    }
  }
  return c;
}

template <class T, int kLanes>
TDNN_DEVICE Floats multiply_add(Left<kLanes> a, Words b, Floats c) {
  if constexpr (kIsEmulated) {
    return emulated_multiply_add<T, kLanes>(a, b, c);
  } else if constexpr (T::kDType == DType::float16) {
    return intel_sub_group_f16_f16_matrix_mad_k16(a, b, c);
  } else {
    return intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, c);
  }
}

}  // namespace tdnn::kernels::xmx
