// Deterministic sums of a table's gradient. Integer addition gives the same bits in any order.
//
// The scatter runs twice: once to find its largest term, which sets the unit, and once to add.
// FixedPointToFloat then writes the gradient.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

constexpr unsigned kInfinityBits = 0x7f800000;

// A term times 2^shift is under 2^(62 - headroom).
TDNN_DEVICE int fixed_point_shift(const FixedPointSums& fixed_point) {
  return 62 - fixed_point.headroom - (int(*fixed_point.largest >> 23) - 126);
}

// In two steps, since the factor itself may be too large or small for a float.
TDNN_DEVICE float times_power_of_two(float value, int exponent) {
  return value * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

// Infinite and NaN terms go straight to the zeroed gradient, where their order is immaterial too.
class FixedPointSink {
 public:
  static constexpr int kWidth = 1;

  TDNN_DEVICE explicit FixedPointSink(const GridScatterArgs& args)
      : fixed_point_(args.fixed_point),
        gradient_(args.gradient),
        shift_(fixed_point_.sums ? fixed_point_shift(fixed_point_) : 0) {}

  TDNN_DEVICE void add(bool has_term, Index at, const Vec<float, 1>& term) {
    if (!has_term) return;
    const unsigned magnitude = bit_cast<unsigned>(arch::abs(term[0]));
    if (!fixed_point_.sums) {
      if (magnitude < kInfinityBits && magnitude > largest_) largest_ = magnitude;
    } else if (magnitude < kInfinityBits) {
      arch::atomic_add(fixed_point_.sums + at,
                       static_cast<long long>(times_power_of_two(term[0], shift_)));
    } else {
      arch::atomic_add(gradient_ + at, term);
    }
  }

  TDNN_DEVICE void finish() {
    if (fixed_point_.sums) return;
    TDNN_UNROLL
    for (int mask = 1; mask < arch::kLanes; mask *= 2) {
      const unsigned other = arch::shuffle_xor(largest_, mask);
      if (other > largest_) largest_ = other;
    }
    if (arch::lane() == 0) arch::atomic_max(fixed_point_.largest, largest_);
  }

 private:
  FixedPointSums fixed_point_;
  float* gradient_;
  int shift_;
  unsigned largest_ = 0;
};

struct FixedPointToFloat : EncodingKernel {
  using Args = FixedPointArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int shift = fixed_point_shift(args.fixed_point);
    for (Index i = global_thread(); i < args.n; i += Index(arch::n_groups()) * kThreads) {
      const unsigned magnitude = bit_cast<unsigned>(arch::abs(args.gradient[i]));
      if (magnitude == 0) {
        args.gradient[i] = times_power_of_two(float(args.fixed_point.sums[i]), -shift);
      } else if (magnitude > kInfinityBits) {
        args.gradient[i] = bit_cast<float>(0x7fc00000u);  // a NaN's payload depends on the order
      }
    }
  }
};

}  // namespace tdnn::kernels
