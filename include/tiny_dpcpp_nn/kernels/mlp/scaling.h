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

// The power of two that brings the largest of `maxima` to between 2^exponent and twice that.
template <int kLanes>
TDNN_DEVICE float scale_to(int exponent, const float* maxima, int n_maxima) {
  float largest = 0;
  for (int i = arch::lane(); i < n_maxima; i += kLanes) largest = arch::max(largest, maxima[i]);
  largest = sub_group_max<kLanes>(largest);
  const int biased = 254 + exponent - (bit_cast<int>(largest) >> 23);
  return largest == 0 ? 1 : bit_cast<float>((biased < 1 ? 1 : biased > 253 ? 253 : biased) << 23);
}

// Each work-group writes one partial maximum of dy and one of v.
struct Maxima {
  using Args = MaximaArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    float* partial = reinterpret_cast<float*>(local);
    const float dy = sub_group_max<kLanes>(scan(args.dy, args.n_rows, args.dy_columns));
    const float v = sub_group_max<kLanes>(scan(args.v, args.n_rows, args.v_columns));
    if (arch::lane() < 2) partial[2 * arch::sub_group() + arch::lane()] = arch::lane() ? v : dy;
    arch::sync_group();
    if (arch::thread() >= 2) return;
    float largest = 0;
    for (int i = 0; i < kThreads / kLanes; i++) {
      largest = arch::max(largest, partial[2 * i + arch::thread()]);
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
