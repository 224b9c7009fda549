// Where each ray's samples lie in a flat array, and scans along a ray by a sub-group.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

TDNN_DEVICE float not_a_number() { return bit_cast<float>(0x7fc00000); }

TDNN_DEVICE Index clamp_index(Index i, Index low, Index high) {
  return i < low ? low : i > high ? high : i;
}

// How many of the n sorted values satisfy `is_before`. Whatever their order, the answer is from 0
// to n, and does not fall as the condition widens.
template <class T, class Condition>
TDNN_DEVICE Index bisect(const T* values, Index n, Condition is_before) {
  if (n <= 0) return 0;
  Index low = 0;
  for (; n > 1; n -= n / 2) low += is_before(values[low + n / 2 - 1]) ? n / 2 : 0;
  return low + is_before(values[low]);
}

struct Span {
  Index begin, end;
};

struct Packing {
  Index n_rays, n_samples;
  const Index* packed_info;  // if null, the rays are rows of equal length
  const Index* ray_indices;  // given if PackInfo made packed_info from them
  Index row_length;

  // After an array has named n_samples.
  template <class Arguments>
  void describe(Arguments& a) {
    a.scalar("n_rays", n_rays);
    a.require(n_rays >= 0, "n_rays must not be negative");
    a.optional("packed_info", packed_info, n_rays, 2);
    a.optional("ray_indices", ray_indices, n_samples);
    row_length = n_rays ? n_samples / n_rays : 0;
    a.require(packed_info || row_length * n_rays == n_samples, "rows must have equal lengths");
  }

  // Results with a value for each sample must then start as zeros.
  bool may_have_gaps() const { return !n_rays || (packed_info && !ray_indices); }
  Index ray_cost(Index sample_cost) const { return (row_length + 4) * sample_cost; }

  // Within the samples, whatever packed_info holds.
  TDNN_DEVICE Span span(Index ray) const {
    if (!packed_info) return {ray * row_length, (ray + 1) * row_length};
    const Index begin = clamp_index(packed_info[2 * ray], 0, n_samples);
    return {begin, begin + clamp_index(packed_info[2 * ray + 1], 0, n_samples - begin)};
  }

  // NaN for a sample that unsorted or out-of-range indices have put in the wrong ray. A GPU cannot
  // raise an error without a wait, so this spoils the ray's results instead.
  TDNN_DEVICE float checked(float value, Index sample, Index ray) const {
    return ray_indices && ray_indices[sample] != ray ? not_a_number() : value;
  }
};

// The starts and counts of sorted ray indices. The rays share out all samples whatever the indices.
struct PackInfo : PerThread<PackInfo> {
  Index n_samples, n_rays;
  const Index* ray_indices;
  Index* packed_info;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("ray_indices", ray_indices, n_samples);
    a.scalar("n_rays", n_rays);
    a.require(n_rays >= 0, "n_rays must not be negative");
    a.output(packed_info, n_rays, 2);
  }
  Index n_items() const { return n_rays; }
  Index item_cost() const { return 4096; }

  TDNN_DEVICE void compute(Index ray) const {
    // Two bisections in one loop, so that their loads overlap.
    Index begin = 0, end = 0;
    for (Index n = n_samples; n > 0; n = n > 1 ? n - n / 2 : 0) {
      const Index step = n > 1 ? n / 2 : 1;
      const Index at_begin = ray_indices[begin + step - 1], at_end = ray_indices[end + step - 1];
      begin += at_begin < ray ? step : 0;
      end += at_end <= ray ? step : 0;
    }
    if (ray == 0) begin = 0;
    if (ray == n_rays - 1) end = n_samples;
    packed_info[2 * ray] = begin;
    packed_info[2 * ray + 1] = end - begin;
  }
};

// A sub-group takes a ray's samples arch::kLanes at a time. Each scan below carries its total from
// one such round to the next, and gives a lane the total before its own sample.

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

// The gradient of a result that the loss does not use is absent.
TDNN_DEVICE float load_or_zero(const Matrix& matrix, Index row, Index column = 0) {
  return matrix.data ? load(matrix, row, column) : 0;
}

}  // namespace tdnn::kernels
