// Keeps gradients inside float16's range. An upstream gradient may have any size, so it is scaled
// by a power of two chosen from its largest finite element.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

template <int kLanes>
TDNN_DEVICE float sub_group_max(float value) {
  TDNN_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    value = arch::max(value, arch::shuffle_xor(value, mask));
  }
  return arch::shuffle(value, 0);  // which lets Intel's compiler keep one copy for all lanes
}

TDNN_DEVICE bool is_finite(float value) { return arch::abs(value) <= 3.4028234e38f; }

// The largest finite magnitude among float32 or float16 values, which are compared as integers: the
// sign is shifted out, and 1 is added to the exponent, so that infinities and NaNs wrap to below 0.
class Largest {
 public:
  TDNN_DEVICE explicit Largest(bool is_float)
      : is_float_(is_float), zero_(is_float ? 1 << 24 : 1 << 27), key_(zero_) {}

  // One float32 value, or two of float16.
  TDNN_DEVICE void take(unsigned word) {
    const unsigned high = (word << 1) + zero_, low = is_float_ ? 0 : (word << 17) + zero_;
    const unsigned larger = high > low ? high : low;
    key_ = larger > key_ ? larger : key_;
  }

  TDNN_DEVICE float value() const {
    const unsigned bits = (key_ - zero_) >> 1;
    return is_float_ ? bit_cast<float>(bits) : arch::unpack(Half{}, bits)[1];
  }

 private:
  const bool is_float_;
  const unsigned zero_;
  unsigned key_;
};

// That of one thread's share of a matrix.
template <int kLoadsInFlight>
TDNN_DEVICE float largest_of_share(const Matrix& matrix, bool is_float, Index n_rows, int n_columns,
                                   int thread, int n_threads) {
  Largest largest(is_float);
  if (matrix.stride == 0) n_rows = 1;

  Index done = 0;  // elements
  if (matrix.stride == n_columns && reinterpret_cast<unsigned long long>(matrix.data) % 16 == 0) {
    const Index n_runs = n_rows * n_columns >> (is_float ? 2 : 3);  // of 16 bytes
    TDNN_NO_UNROLL
    for (Index first = thread; first < n_runs; first += kLoadsInFlight * n_threads) {
      Vec<unsigned, 4> runs[kLoadsInFlight];
      TDNN_UNROLL
      for (int i = 0; i < kLoadsInFlight; i++) {
        const Index run = first + i * n_threads < n_runs ? first + i * n_threads : first;
        runs[i] = arch::load_vector<4>(static_cast<const unsigned*>(matrix.data) + 4 * run);
      }
      TDNN_UNROLL
      for (int i = 0; i < 4 * kLoadsInFlight; i++) largest.take(runs[i / 4][i % 4]);
    }
    done = n_runs << (is_float ? 2 : 3);
    if (done == n_rows * n_columns) return largest.value();
  }

  const int row_step = n_threads / n_columns, column_step = n_threads % n_columns;
  int column = int((done + thread) % n_columns);
  for (Index row = (done + thread) / n_columns; row < n_rows; row += row_step) {
    const Index i = row * matrix.stride + column;
    largest.take(is_float ? static_cast<const unsigned*>(matrix.data)[i]
                          : static_cast<const unsigned short*>(matrix.data)[i]);
    column += column_step;
    if (column >= n_columns) column -= n_columns, row++;
  }
  return largest.value();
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

template <class Unit, int kOrder>
TDNN_DEVICE Scales find_scales(const BackwardShape& shape, const BackwardArgs& args) {
  constexpr int kLanes = Unit::kLanes;
  if constexpr (Unit::Format::kDType != DType::float16) return {1, 1};
  const Scaling& scaling = args.scaling;
  if (shape.dy & kScaled) return {1 / *scaling.unscale, 1};
  // dy's largest element goes near 2^exponent. An exponential multiplies it by up to 2^16.
  const bool grows = (shape.output_activation & kActivationBits) == int(Activation::exponential);
  const int exponent = grows ? -3 : 3;
  float dy = largest_in<kLanes>(scaling, 0);
  if constexpr (kOrder == 1) {
    if (scaling.n_own_rows) {
      constexpr int kLoads = kLanes == 32 ? 16 : 4;  // as the registers allow
      dy = sub_group_max<kLanes>(
          largest_of_share<kLoads>(args.dy, shape.dy & kFloat32, scaling.n_own_rows,
                                   shape.layers.n_outputs, arch::lane(), kLanes));
    }
    // After a sample of zeros the scale is so large that any other element overflows.
    return {power_of_two(dy == 0 ? 126 : shift_to(exponent, dy)), 1};
  }
  const float v = largest_in<kLanes>(scaling, 1);
  const float first_order = shape.dy_first_order ? largest_in<kLanes>(scaling, 2) : 0;
  int dy_shift = shift_to(exponent, dy), v_shift = shift_to(0, v);
  if (first_order > 0) {  // the larger of the two terms sets the common scale
    const int excess = dy_shift + v_shift - shift_to(exponent, first_order);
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
    const Attempt& attempt = args.attempt;
    if (attempt.is_needless()) return;
    if (attempt.is_guess() && arch::group() == 0 && arch::thread() == 0)
      *attempt.overflowed = false;
    for (int i = 4 * (arch::group() * kThreads + arch::thread()); i < args.n_zeroed;
         i += 4 * arch::n_groups() * kThreads) {
      arch::store_vector(args.zeroed + i, Vec<float, 4>{});
    }
    float* partial = reinterpret_cast<float*>(local);
    const auto share = [&](int index, const Matrix& matrix, int n_columns) TDNN_INLINE {
      const auto scan = [&](bool is_float) TDNN_INLINE {
        return largest_of_share<4>(matrix, is_float, args.n_rows, n_columns,
                                   arch::group() * kThreads + arch::thread(),
                                   arch::n_groups() * kThreads);
      };
      const float largest = sub_group_max<kLanes>(!matrix.data                     ? 0
                                                  : matrix.dtype == DType::float32 ? scan(true)
                                                                                   : scan(false));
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
};

}  // namespace tdnn::kernels::mlp
