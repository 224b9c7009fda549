// Keeps gradients inside float16's range. A float32 upstream gradient may have any size, so it is
// scaled by a power of two chosen from its largest finite element.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

template <int kLanes>
TDNN_DEVICE float sub_group_max(float value) {
  TDNN_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    value = arch::max(value, arch::shuffle_xor(value, mask));
  }
  return value;
}

// The factors on dy and on v. dy_first_order, and the gradients to x and the parameters, have both.
struct Scales {
  float dy, v;
};

template <int kLanes>
TDNN_DEVICE float largest_in(const Scaling& scaling, int matrix) {
  float largest = 0;
  for (int i = arch::lane(); i < scaling.n_maxima; i += kLanes) {
    largest = arch::max(largest, scaling.maxima[matrix * kMaxima + i]);
  }
  return sub_group_max<kLanes>(largest);
}

// How many doublings bring `largest` to between 2^exponent and twice that.
TDNN_DEVICE int shift_to(int exponent, float largest) {
  return largest == 0 ? 0 : 127 + exponent - (bit_cast<int>(largest) >> 23);
}

TDNN_DEVICE float power_of_two(int exponent) {
  return bit_cast<float>((exponent < -126 ? 1 : exponent > 126 ? 253 : exponent + 127) << 23);
}

template <int kLanes, int kOrder>
TDNN_DEVICE Scales find_scales(const BackwardShape& shape, const Scaling& scaling) {
  if (!shape.rescale) return {scaling.loss_scale, 1};
  const float dy = largest_in<kLanes>(scaling, 0);
  if constexpr (kOrder == 1) return {power_of_two(shift_to(3, dy)), 1};
  const float v = largest_in<kLanes>(scaling, 1);
  const float first_order = shape.dy_first_order ? largest_in<kLanes>(scaling, 2) : 0;
  int dy_shift = shift_to(3, dy), v_shift = shift_to(0, v);
  if (first_order > 0) {  // the larger of the two terms sets the common scale
    const int excess = dy_shift + v_shift - shift_to(3, first_order);
    if (dy == 0) {
      dy_shift -= excess;
    } else if (v == 0) {
      v_shift -= excess;
    } else if (excess > 0) {  // each gives up half, since their products are float32
      dy_shift -= excess / 2;
      v_shift -= excess - excess / 2;
    }
  }
  return {power_of_two(dy_shift), power_of_two(v_shift)};
}

// Each work-group writes one partial maximum of each scaled matrix.
struct Maxima {
  using Args = MaximaArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    float* partial = reinterpret_cast<float*>(local);
    const auto share = [&](int index, const Matrix& matrix, int n_columns) TDNN_INLINE {
      const float largest = sub_group_max<kLanes>(scan(matrix, args.n_rows, n_columns));
      if (arch::lane() == 0) partial[kScaledMatrices * arch::sub_group() + index] = largest;
    };
    share(0, args.dy, args.dy_columns);
    share(1, args.v, args.v_columns);
    share(2, args.dy_first_order, args.dy_columns);
    arch::sync_group();
    if (arch::thread() >= kScaledMatrices) return;
    float largest = 0;
    for (int i = 0; i < kThreads / kLanes; i++) {
      largest = arch::max(largest, partial[kScaledMatrices * i + arch::thread()]);
    }
    args.maxima[arch::thread() * kMaxima + arch::group()] = largest;
  }

 private:
  static TDNN_DEVICE float finite_max(float largest, float value) {
    return arch::abs(value) <= 3.4028234e38f ? arch::max(largest, arch::abs(value)) : largest;
  }

  static TDNN_DEVICE float scan(const Matrix& matrix, Index n_rows, int n_columns) {
    if (!matrix.data) return 0;
    if (matrix.stride == 0) n_rows = 1;
    const int thread = arch::group() * kThreads + arch::thread();
    const int n_threads = arch::n_groups() * kThreads;
    float largest = 0;

    Index done = 0;  // elements
    if (matrix.dtype == DType::float32 && matrix.stride == n_columns &&
        reinterpret_cast<unsigned long long>(matrix.data) % 16 == 0) {
      done = n_rows * n_columns / 4 * 4;
      _Pragma("unroll 4") for (Index i = thread; i < done / 4; i += n_threads) {
        const auto run = static_cast<const Vec<float, 4>*>(matrix.data)[i];
        TDNN_UNROLL
        for (int j = 0; j < 4; j++) largest = finite_max(largest, run[j]);
      }
    }

    const int row_step = n_threads / n_columns, column_step = n_threads % n_columns;
    int column = int((done + thread) % n_columns);
    for (Index row = (done + thread) / n_columns; row < n_rows; row += row_step) {
      const Index i = row * matrix.stride + column;
      largest = finite_max(
          largest,
          matrix.dtype == DType::float32
              ? static_cast<const float*>(matrix.data)[i]
              : arch::unpack(Half{}, static_cast<const unsigned short*>(matrix.data)[i])[0]);
      column += column_step;
      if (column >= n_columns) column -= n_columns, row++;
    }
    return largest;
  }
};

}  // namespace tdnn::kernels::mlp
