// Loads and stores of a few adjacent elements of a Matrix, whatever its type and alignment.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::kernels {

struct EncodingKernel {
  static constexpr int kThreads = kEncodingThreads;
  static constexpr int kMinGroups = 2;
  static constexpr int kLanes = arch::kLanes;

  // The host keeps a launch under 2^31 threads.
  static TDNN_DEVICE unsigned global_thread() { return arch::group() * kThreads + arch::thread(); }
};

template <class Vector>
TDNN_DEVICE bool is_aligned_for(const void* address) {
  return reinterpret_cast<unsigned long long>(address) % alignof(Vector) == 0;
}

// Elements from n_valid on are not read, and are 0.
template <int N, class T>
TDNN_DEVICE Vec<T, N> load_elements(const T* from, int n_valid = N) {
  using Vector = Vec<T, N>;
  if (n_valid >= N && is_aligned_for<Vector>(from)) return *reinterpret_cast<const Vector*>(from);
  Vector values;
  TDNN_UNROLL
  for (int i = 0; i < N; i++) values[i] = i < n_valid ? from[i] : T(0);
  return values;
}

template <int N, class T>
TDNN_DEVICE void store_elements(T* to, const Vec<T, N>& values, int n_valid = N) {
  if (n_valid >= N && is_aligned_for<Vec<T, N>>(to)) {
    *reinterpret_cast<Vec<T, N>*>(to) = values;
    return;
  }
  TDNN_UNROLL
  for (int i = 0; i < N; i++) {
    if (i < n_valid) to[i] = values[i];
  }
}

template <class T>
TDNN_DEVICE T* element_at(const Matrix& matrix, Index row, int column) {
  return static_cast<T*>(matrix.data) + row * matrix.stride + column;
}

template <int N>
TDNN_DEVICE Vec<float, N> load_run(const Matrix& matrix, Index row, int column, int n_valid = N) {
  if (matrix.dtype == DType::float32) {
    return load_elements<N>(element_at<float>(matrix, row, column), n_valid);
  }
  const auto bits = load_elements<N>(element_at<unsigned short>(matrix, row, column), n_valid);
  Vec<float, N> values;
  TDNN_UNROLL
  for (int i = 0; i < N; i++) {
    values[i] = matrix.dtype == DType::float16 ? arch::unpack(Half{}, bits[i])[0]
                                               : arch::unpack(Bfloat{}, bits[i])[0];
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
    const float low = values[2 * i], high = values[2 * i + 1];
    pairs[i] = matrix.dtype == DType::float16 ? arch::pack(Half{}, low, high)
                                              : arch::pack(Bfloat{}, low, high);
  }
  store_elements(element_at<unsigned short>(matrix, row, column),
                 bit_cast<Vec<unsigned short, N>>(pairs), n_valid);
}

// A row of an encoding's x or v, which are float32.
template <int kDims>
struct Point {
  float at[kDims] = {};

  Point() = default;
  TDNN_DEVICE Point(const Matrix& matrix, Index row) {
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) at[d] = *element_at<float>(matrix, row, d);
  }
};

TDNN_DEVICE void store_input_gradient(const Matrix& dx, Index row, int column, float value,
                                      bool add) {
  float& to = *element_at<float>(dx, row, column);
  to = add ? to + value : value;
}

// 2^exponent, for the exponent of a normal float.
TDNN_DEVICE float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

}  // namespace tdnn::kernels
