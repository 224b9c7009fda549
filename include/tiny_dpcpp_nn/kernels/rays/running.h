// A sub-group takes a ray's samples arch::kLanes at a time. Each scan here carries its total from
// one such group to the next, and gives a lane the total before its own sample.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/lanes.h"

namespace tdnn::kernels {

struct SumBefore {
  float total = 0;

  TDNN_DEVICE float next(float term) {
    const float through = total + arch::running_sum(term);
    const float before = arch::from_earlier_lane(through, 1, total);
    total = arch::from_last_lane(through);
    return before;
  }
};

struct ProductBefore {
  float total = 1;

  TDNN_DEVICE float next(float factor) {
    const float through = total * arch::running_product(factor);
    const float before = arch::from_earlier_lane(through, 1, total);
    total = arch::from_last_lane(through);
    return before;
  }
};

// total = term + factor * total. Run from a ray's end, it gives the gradient of a running product
// with no division, so that a factor of 0 is like any other.
struct ChainBefore {
  float total = 0;

  TDNN_DEVICE float next(float factor, float term) {
    TDNN_UNROLL
    for (int step = 1; step < arch::kLanes; step *= 2) {
      term += factor * arch::from_earlier_lane(term, step, 0.f);
      factor *= arch::from_earlier_lane(factor, step, 1.f);
    }
    const float through = term + factor * total;
    const float before = arch::from_earlier_lane(through, 1, total);
    total = arch::from_last_lane(through);
    return before;
  }
};

// Numbers the samples that the lanes keep, up to a limit.
struct SampleCounter {
  int limit;
  int n = 0;

  // This lane's number, or -1.
  TDNN_DEVICE int take(bool is_kept) {
    const unsigned votes = arch::ballot(is_kept);
    const int number = n + arch::count_earlier_lanes(votes);
    n += arch::count_bits(votes);
    if (n > limit) n = limit;
    return is_kept && number < limit ? number : -1;
  }
  TDNN_DEVICE bool is_full() const { return n >= limit; }
};

// The first lane that voted, or arch::kLanes if none did.
TDNN_DEVICE int first_voter(unsigned votes) {
  return votes ? arch::count_bits(~votes & (votes - 1)) : arch::kLanes;
}

}  // namespace tdnn::kernels
