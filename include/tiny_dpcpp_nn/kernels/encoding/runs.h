// Loads and stores of a few adjacent elements of a Matrix, whatever its type and alignment.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::kernels {

struct EncodingKernel {
  static constexpr int kThreads = kEncodingThreads;
  static constexpr int kMinGroups = 2;
  static constexpr int kLanes = arch::kLanes;

  // The host keeps a launch under 2^31 threads.
  static TDNN_DEVICE unsigned global_thread() { return arch::group() * kThreads + arch::thread(); }
};

template <int kWords>
TDNN_DEVICE bool is_aligned_for(const void* address) {
  return reinterpret_cast<unsigned long long>(address) % arch::kVectorAlignment<kWords> == 0;
}

// T has 32 bits. Elements from n_valid on are not read, and are 0.
template <int N, class T>
TDNN_DEVICE Vec<T, N> load_elements(const T* from, int n_valid = N) {
  constexpr bool kIsAligned = arch::kVectorAlignment<N> == sizeof(T);
  if (n_valid >= N && (kIsAligned || is_aligned_for<N>(from))) return arch::load_vector<N>(from);
  Vec<T, N> values;
  TDNN_UNROLL
  for (int i = 0; i < N; i++) values[i] = i < n_valid ? from[i] : T(0);
  return values;
}

// The same, for rows of which only every other one is aligned for more.
template <int N>
TDNN_DEVICE Vec<float, N> load_in_pairs(const float* from, int n_valid) {
  Vec<float, N> values;
  TDNN_UNROLL
  for (int i = 0; i < N; i += 2) {
    const Vec<float, 2> pair = load_elements<2>(from + i, n_valid - i);
    values[i] = pair[0];
    values[i + 1] = pair[1];
  }
  return values;
}

template <int N, class T>
TDNN_DEVICE void store_elements(T* to, const Vec<T, N>& values, int n_valid) {
  if (n_valid >= N && is_aligned_for<N>(to)) return arch::store_vector(to, values);
  TDNN_UNROLL
  for (int i = 0; i < N; i++) {
    if (i < n_valid) to[i] = values[i];
  }
}

// Stores the first n_valid of the 16-bit values in `pairs`.
template <int N>
TDNN_DEVICE void store_pairs(unsigned short* to, const Vec<unsigned, N>& pairs, int n_valid) {
  if (n_valid >= 2 * N && is_aligned_for<N>(to)) {
    return arch::store_vector(reinterpret_cast<unsigned*>(to), pairs);
  }
  TDNN_UNROLL
  for (int i = 0; i < 2 * N; i++) {
    if (i < n_valid) to[i] = pairs[i / 2] >> i % 2 * 16;
  }
}

template <class T>
TDNN_DEVICE T* element_at(const Matrix& matrix, Index row, int column) {
  return static_cast<T*>(matrix.data) + row * matrix.stride + column;
}

TDNN_DEVICE float coordinate(const Matrix& x, Index row, const InputAxis& axis) {
  return (*element_at<float>(x, row, axis.input) - axis.low) * axis.factor;
}

TDNN_DEVICE unsigned pack_pair(DType dtype, float low, float high) {
  return dtype == DType::float16 ? arch::pack(Half{}, low, high) : arch::pack(Bfloat{}, low, high);
}

// The 16-bit value in the low (0) or high (1) half.
TDNN_DEVICE float unpack_one(DType dtype, unsigned pair, int half) {
  const unsigned bits = pair >> 16 * half;
  return dtype == DType::float16 ? arch::unpack(Half{}, bits)[0] : arch::unpack(Bfloat{}, bits)[0];
}

// Elements from n_valid on are not read, and are 0.
template <int N>
TDNN_DEVICE Vec<float, N> load_run(const Matrix& matrix, Index row, int column, int n_valid = N) {
  if (matrix.dtype == DType::float32) {
    const float* from = element_at<float>(matrix, row, column);
    if constexpr (N > 2 && arch::kVectorAlignment<N> > 8) {
      if (matrix.stride % 4 == 2) return load_in_pairs<N>(from, n_valid);
    }
    return load_elements<N>(from, n_valid);
  }
  constexpr int kPairs = (N + 1) / 2;
  const unsigned short* from = element_at<unsigned short>(matrix, row, column);
  Vec<float, N> values;
  if (N > 1 && n_valid >= N && is_aligned_for<kPairs>(from)) {
    const auto pairs = arch::load_vector<kPairs>(reinterpret_cast<const unsigned*>(from));
    TDNN_UNROLL
    for (int i = 0; i < N; i++) values[i] = unpack_one(matrix.dtype, pairs[i / 2], i % 2);
  } else {
    TDNN_UNROLL
    for (int i = 0; i < N; i++) values[i] = unpack_one(matrix.dtype, i < n_valid ? from[i] : 0, 0);
  }
  return values;
}

template <int N>
TDNN_DEVICE void store_run(const Matrix& matrix, Index row, int column, const Vec<float, N>& values,
                           int n_valid) {
  if (matrix.dtype == DType::float32) {
    return store_elements(element_at<float>(matrix, row, column), values, n_valid);
  }
  Vec<unsigned, N / 2> pairs;
  TDNN_UNROLL
  for (int i = 0; i < N / 2; i++) {
    pairs[i] = pack_pair(matrix.dtype, values[2 * i], values[2 * i + 1]);
  }
  store_pairs(element_at<unsigned short>(matrix, row, column), pairs, n_valid);
}

TDNN_DEVICE void store_input_gradient(const Matrix& dx, Index row, int column, float value,
                                      bool add) {
  float& to = *element_at<float>(dx, row, column);
  to = add ? to + value : value;
}

// 2^exponent, for the exponent of a normal float.
TDNN_DEVICE float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

}  // namespace tdnn::kernels
