// Keeps derivatives and their gradients inside float16's range, with powers of two.
//
// Scaling a direction by s scales the first derivatives by s and the second by s^2. Their gradients
// are scaled the other way, and then all three by one more factor.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/derivatives/args.h"
#include "tiny_dpcpp_nn/kernels/mlp/scaling.h"

namespace tdnn::kernels::derivatives {

template <int kLanes>
class Scales {
 public:
  TDNN_DEVICE Scales(const Args& args) {
    const int second = shift(args.x_scaling, 2, 2);
    direction_ = or_zero(min(shift(args.x_scaling, 1, 0), second == kFree ? kFree : second >> 1));
    direction_ -= args.headroom;
    gradient_ = kFree;
    TDNN_UNROLL
    for (int part = 0; part < kParts; part++) {
      const int own = shift(args.y_scaling, part, 2 - args.headroom);
      if (own != kFree) gradient_ = min(gradient_, own + part * direction_);
    }
    gradient_ = or_zero(gradient_);
  }

  // The factors on a part and on its gradient, or with a `sign` of -1 their inverses.
  TDNN_DEVICE float of_part(int part, int sign = 1) const {
    return mlp::power_of_two(sign * part * direction_);
  }
  TDNN_DEVICE float of_gradient(int part, int sign = 1) const {
    return mlp::power_of_two(sign * (gradient_ - part * direction_));
  }

 private:
  static constexpr int kFree = 1 << 20;  // the shift of a matrix that is absent or 0

  static TDNN_DEVICE int min(int a, int b) { return a < b ? a : b; }
  static TDNN_DEVICE int or_zero(int shift) { return shift == kFree ? 0 : shift; }

  // mlp::Maxima has two matrices of one width and one of another, so the values come second.
  static TDNN_DEVICE int shift(const mlp::Scaling& scaling, int part, int exponent) {
    if (!scaling.n_maxima) return kFree;
    const float largest = mlp::largest_in<kLanes>(scaling, part < 2 ? 1 - part : 2);
    return largest == 0 ? kFree : mlp::shift_to(exponent, largest);
  }

  int direction_, gradient_;
};

}  // namespace tdnn::kernels::derivatives
