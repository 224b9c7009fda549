// A trainer's loss and its gradient, in one pass. docs/training.md has the formulas.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

// An item is kRows rows. The loss is the sum of `shares`, which is taken in a fixed order.
struct Loss : PerSubGroup<Loss> {
  // In the order of LOSSES in _reference/losses.py.
  enum class Kind {
    l1,
    l2,
    relative_l1,
    relative_l2,
    relative_l2_luminance,
    mape,
    smape,
    cross_entropy,
    variance,
    huber,
    log_l1,
  };
  static constexpr Index kRows = 64;

  Index n_rows;
  Index n_columns;
  const float* prediction;
  const float* target;
  Kind kind;
  float* shares;
  float* gradient;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("prediction", prediction, n_rows, n_columns);
    a.input("target", target, n_rows, n_columns);
    a.scalar("kind", kind);
    a.require(kind >= Kind::l1 && kind <= Kind::log_l1, "kind names no loss");
    a.require(kind != Kind::relative_l2_luminance || n_columns >= 3,
              "RelativeL2Luminance needs red, green and blue, but n_output_dims is under 3");
    a.output(shares, n_items());
    a.output(gradient, n_rows, n_columns);
  }
  Index n_items() const { return (n_rows + kRows - 1) / kRows; }
  Index item_cost() const { return 64 * kRows * n_columns; }

  struct Term {
    float value, slope;
  };

  static TDNN_DEVICE float size(float x) { return x < 0 ? -x : x; }
  static TDNN_DEVICE Term absolute(float d, float divisor) {
    return {size(d) / divisor, float((d > 0) - (d < 0)) / divisor};
  }
  static TDNN_DEVICE Term squared(float d, float divisor) {
    return {d * d / divisor, 2 * d / divisor};
  }

  // Element i of the item whose predictions start at `rows`.
  TDNN_DEVICE Term term(const float* rows, int i, float t) const {
    const float p = rows[i], d = p - t;
    switch (kind) {
      case Kind::l1: return absolute(d, 1);
      case Kind::l2: return squared(d, 1);
      case Kind::relative_l1: return absolute(d, size(p) + 0.01f);
      case Kind::relative_l2: return squared(d, p * p + 0.01f);
      case Kind::relative_l2_luminance: {
        const float* rgb = rows + (i - i % int(n_columns));
        const float luminance = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
        return squared(d, luminance * luminance + 0.01f);
      }
      case Kind::mape: return absolute(d, size(t) + 0.01f);
      case Kind::smape: return absolute(d, (size(p) + size(t)) / 2 + 0.01f);
      case Kind::cross_entropy: return t == 0 ? Term{} : Term{-t * arch::log(p), -t / p};
      case Kind::variance: return t == 0 ? Term{} : Term{t * t * (1 / p - 1), -(t / p) * (t / p)};
      case Kind::huber:
        return size(d) < 0.1f ? squared(d, 1) : Term{(size(d) - 0.05f) / 5, d / size(d) / 5};
      case Kind::log_l1: {
        // The quotient undoes the rounding of 1 + |d|.
        const float sum = 1 + size(d);
        const float value = sum == 1 ? size(d) : arch::log(sum) * (size(d) / (sum - 1));
        return {value, absolute(d, sum).slope};
      }
    }
    return {};
  }

  TDNN_DEVICE void compute(Index item) const {
    const Index first = item * kRows * n_columns, n_left = n_rows - item * kRows;
    const int n = int((n_left < kRows ? n_left : kRows) * n_columns);
    const float weight = 1 / float(n_rows * n_columns);
    float total = 0;
    for (int i = arch::lane(); i < n; i += arch::kLanes) {
      const Term each = term(prediction + first, i, target[first + i]);
      total += each.value;
      gradient[first + i] = each.slope * weight;
    }
    total = arch::sum_lanes(total);
    if (arch::lane() == 0) shares[item] = total * weight;
  }
};

}  // namespace tdnn::kernels
