// Where each ray's samples lie in a flat array.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exchange.h"
#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

TDNN_DEVICE float not_a_number() { return bit_cast<float>(0x7fc00000); }

TDNN_DEVICE Index clamp_index(Index i, Index low, Index high) {
  return i < low ? low : i > high ? high : i;
}

// How many of the n sorted values satisfy `is_before`. Whatever their order, the answer is from 0
// to n.
template <class T, class Condition>
TDNN_DEVICE Index bisect(const T* values, Index n, Condition is_before) {
  if (n <= 0) return 0;
  Index low = 0;
  for (; n > 1; n -= n / 2) low += is_before(values[low + n / 2 - 1]) ? n / 2 : 0;
  return low + is_before(values[low]);
}

// The samples of a ray. A GPU cannot refuse wrong indices without a wait, so there `taint` is NaN
// in place of 0, and each kernel adds it to all that it finds for the ray.
struct Span {
  Index begin, end;
  float taint = 0;
};

// With neither `packed_info` nor `runs`, the rays are rows of equal length.
struct Packing {
  Index n_rays, n_samples;
  const Index* packed_info;
  const Index* runs;  // of FindRuns
  Index row_length;

  // After an array has named n_samples.
  template <class Arguments>
  void describe(Arguments& a) {
    a.scalar("n_rays", n_rays);
    a.require(n_rays >= 0, "n_rays must not be negative");
    a.optional("packed_info", packed_info, n_rays, 2);
    a.optional("runs", runs, n_rays + 1, 2);
    measure_rows();
    a.require(packed_info || runs || row_length * n_rays == n_samples,
              "rows must have equal lengths");
  }

  // In place of `describe`, where the rays are always packed.
  template <class Arguments>
  void describe_packed(Arguments& a) {
    a.input("packed_info", packed_info, n_rays, 2);
    measure_rows();
  }

  void measure_rows() { row_length = n_rays ? n_samples / n_rays : 0; }

  // Results with a value for each sample must then start as zeros.
  bool may_have_gaps() const { return !n_rays || packed_info; }
  Index ray_cost(Index sample_cost) const { return (row_length + 4) * sample_cost; }

  // Within the samples, whatever the arrays hold.
  TDNN_DEVICE Span span(Index ray) const {
    if (!packed_info && !runs) return {ray * row_length, (ray + 1) * row_length};
    const Index* row = (runs ? runs : packed_info) + 2 * ray;
    const Index begin = clamp_index(row[0], 0, n_samples);
    const bool is_wrong = runs ? runs[2 * n_rays] : row[1] < 0;
    if (is_wrong) {  // The rays share out the samples, so that all of them get the taint.
      const Index share = row_length + 1;
      return {clamp_index(ray * share, 0, n_samples), clamp_index((ray + 1) * share, 0, n_samples),
              not_a_number()};
    }
    if (runs) return {begin, clamp_index(row[1], begin, n_samples)};
    const Index count = clamp_index(row[1], 0, n_samples - begin);
    const bool is_cut = row[1] > 0 && (begin != row[0] || count != row[1]);
    return {begin, begin + count, is_cut ? not_a_number() : 0};
  }
};

// Each ray's first sample and the one after its last. A last row starts with 1 if an index is out
// of range, or if a ray's samples are not adjacent.
struct FindRuns : PerThread<FindRuns> {
  Index n_samples, n_rays;
  const Index* ray_indices;
  Index* runs;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("ray_indices", ray_indices, n_samples);
    a.scalar("n_rays", n_rays);
    a.require(n_rays >= 0, "n_rays must not be negative");
    a.zero_outputs(true);
    a.output(runs, n_rays + 1, 2);
  }
  Index n_items() const { return n_samples; }
  Index item_cost() const { return 32; }

  TDNN_DEVICE void compute(Index i) const {
    const Index ray = ray_indices[i];
    const bool is_first = i == 0 || ray_indices[i - 1] != ray;
    const bool is_last = i == n_samples - 1 || ray_indices[i + 1] != ray;
    if (!is_first && !is_last) return;
    const bool is_ray = ray >= 0 && ray < n_rays;
    if (is_ray && is_first) runs[2 * ray] = i;
    if (!is_ray || (is_last && arch::exchange(runs + 2 * ray + 1, i + 1))) runs[2 * n_rays] = 1;
  }
};

// nerfacc's form of the runs: a ray with no samples starts where sorted indices would have it.
// Wrong indices give every ray a count of -1.
struct PackInfo : PerThread<PackInfo> {
  Packing rays;
  const Index* ray_indices;
  Index* packed_info;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("ray_indices", ray_indices, rays.n_samples);
    rays.describe(a);
    a.output(packed_info, rays.n_rays, 2);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return 1024; }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    const Index count = span.taint == 0 ? span.end - span.begin : -1;
    const auto is_earlier = [ray](Index other) TDNN_INLINE { return other < ray; };
    packed_info[2 * ray] = count ? span.begin : bisect(ray_indices, rays.n_samples, is_earlier);
    packed_info[2 * ray + 1] = count;
  }
};

// The gradient of a result that the loss does not use is absent.
TDNN_DEVICE float load_or_zero(const Matrix& matrix, Index row, Index column = 0) {
  return matrix.data ? load(matrix, row, column) : 0;
}

}  // namespace tdnn::kernels
