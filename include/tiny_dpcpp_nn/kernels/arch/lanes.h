// Sums, scans and votes over the lanes of a sub-group, which must all take part. Each combines its
// values in a fixed order.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

// Bit i is lane i's vote.
TDNN_DEVICE unsigned ballot(bool vote) {
#if defined(__CUDACC__)
  return __ballot_sync(~0u, vote);
#elif defined(__SYCL_DEVICE_ONLY__)
  return __spirv_GroupIAdd(spirv::sub_group, /*reduce*/ 0, unsigned(vote) << lane());
#else
  return vote;
#endif
}

TDNN_DEVICE int count_bits(unsigned bits) {
#if defined(__CUDACC__)
  return __popc(bits);
#else
  return kLanes == 1 ? bits : __builtin_popcount(bits);
#endif
}

// Of a ballot.
TDNN_DEVICE int count_earlier_lanes(unsigned votes) {
  return count_bits(votes & ((1u << lane()) - 1));
}

// Every lane gets the sum.
template <class T>
TDNN_DEVICE T sum_lanes(T value) {
  TDNN_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

// The value of the lane `distance` before this one, or `missing` where there is none.
template <class T>
TDNN_DEVICE T from_earlier_lane(T value, int distance, T missing) {
  const T found = shuffle(value, (lane() - distance) & (kLanes - 1));
  return lane() >= distance ? found : missing;
}

template <class T>
TDNN_DEVICE T from_last_lane(T value) {
  return shuffle(value, kLanes - 1);
}

// Over the lanes up to and including this one.
template <class T>
TDNN_DEVICE T running_sum(T value) {
  TDNN_UNROLL
  for (int step = 1; step < kLanes; step *= 2) value += from_earlier_lane(value, step, T(0));
  return value;
}

TDNN_DEVICE float running_product(float value) {
  TDNN_UNROLL
  for (int step = 1; step < kLanes; step *= 2) value *= from_earlier_lane(value, step, 1.f);
  return value;
}

}  // namespace tdnn::kernels::arch
