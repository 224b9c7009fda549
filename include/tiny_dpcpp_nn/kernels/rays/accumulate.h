// Weighted sums along rays, of any number of channels.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

struct WeightedValues {
  static constexpr int kAtOnce = 4;  // channels
  Matrix weights;
  Matrix values;  // if absent, one channel of ones
  Index n_channels;

  template <class Arguments>
  void describe_terms(Arguments& a, Index& n_samples) {
    n_channels = 1;
    a.input("weights", weights, n_samples);
    a.optional("values", values, n_samples, n_channels);
  }

  TDNN_DEVICE float value(Index i, Index channel) const {
    return values.data ? load(values, i, channel) : 1;
  }

  // The sub-group sums a span, and one lane calls found(channel, sum).
  template <class Found>
  TDNN_DEVICE void sum(Span span, Found found) const {
    for (Index first = 0; first < n_channels; first += kAtOnce) {
      float parts[kAtOnce] = {};
      for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
        const float weight = load(weights, i);
        TDNN_UNROLL
        for (int c = 0; c < kAtOnce; c++) {
          if (first + c < n_channels) parts[c] += weight * value(i, first + c);
        }
      }
      TDNN_UNROLL
      for (int c = 0; c < kAtOnce; c++) {
        if (first + c >= n_channels) break;
        const float total = arch::sum_lanes(parts[c]) + span.taint;
        if (arch::lane() == 0) found(first + c, total);
      }
    }
  }
};

struct WeightedValuesBackward : WeightedValues {
  Matrix d_sums, d_weights, d_values;

  template <class Arguments>
  void describe_gradients(Arguments& a, Index n_rays, Index n_samples) {
    a.input("d_sums", d_sums, Index(n_rays), Index(n_channels));
    int wanted;
    a.scalar("wanted", wanted);
    d_weights.dtype = weights.dtype;
    d_values.dtype = values.dtype;
    a.output_if(wanted & 1, d_weights, n_samples);
    a.output_if(wanted & 2, d_values, n_samples, n_channels);
  }

  TDNN_DEVICE void differentiate(Index i, Index ray, float taint) const {
    const float weight = load(weights, i) + taint;
    float d_weight = taint;
    for (Index c = 0; c < n_channels; c++) {
      const float d_sum = load(d_sums, ray, c);
      if (d_weights.data) d_weight += d_sum * value(i, c);
      if (d_values.data) store(d_values, i, c, d_sum * weight);
    }
    if (d_weights.data) store(d_weights, i, 0, d_weight);
  }
};

struct Accumulate : PerSubGroup<Accumulate>, WeightedValues {
  Packing rays;
  float* sums;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    a.output(sums, rays.n_rays, n_channels);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(64 * n_channels); }

  TDNN_DEVICE void compute(Index ray) const {
    sum(rays.span(ray),
        [&](Index c, float total) TDNN_INLINE { sums[ray * n_channels + c] = total; });
  }
};

struct AccumulateBackward : PerSubGroup<AccumulateBackward>, WeightedValuesBackward {
  Packing rays;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    a.zero_outputs(rays.may_have_gaps());
    describe_gradients(a, rays.n_rays, rays.n_samples);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(64 * n_channels); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      differentiate(i, ray, span.taint);
    }
  }
};

// Each sample's ray, in any order.
struct RayIndices {
  Index n_samples, n_rays;
  const Index* indices;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("ray_indices", indices, n_samples);
    a.scalar("n_rays", n_rays);
    a.require(n_rays > 0 || (n_rays == 0 && n_samples == 0), "n_rays must be positive");
  }

  // An index out of range taints the ray that is nearest to it.
  TDNN_DEVICE Index nearest(Index ray) const { return clamp_index(ray, 0, n_rays - 1); }
  TDNN_DEVICE float taint(Index ray) const { return ray == nearest(ray) ? 0 : not_a_number(); }

  TDNN_DEVICE bool has(Index i, Index ray) const {
    return i >= 0 && i < n_samples && indices[i] == ray;
  }
};

// An item sums the runs of equal indices that start among its kWindow samples, and adds each to its
// ray. Where a ray is one run, as with sorted indices, the order of the items does not matter.
struct AccumulateByIndex : PerSubGroup<AccumulateByIndex>, WeightedValues {
  static constexpr int kWindow = 32;
  RayIndices rays;
  float* sums;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    a.zero_outputs(true);
    a.output(sums, rays.n_rays, n_channels);
  }
  Index n_items() const { return (rays.n_samples + kWindow - 1) / kWindow; }
  Index item_cost() const { return kWindow * 64 * n_channels; }

  TDNN_DEVICE void add(Index ray, Index channel, float term) const {
    arch::atomic_add(sums + rays.nearest(ray) * n_channels + channel,
                     Vec<float, 1>{{term + rays.taint(ray)}});
  }

  TDNN_DEVICE void add_run(Index begin) const {
    const Index ray = rays.indices[begin];
    Index end = begin;
    for (unsigned others = 0; !others; end += first_voter(others)) {
      others = arch::ballot(!rays.has(end + arch::lane(), ray));
    }
    sum({begin, end}, [&](Index c, float total) TDNN_INLINE { add(ray, c, total); });
  }

  TDNN_DEVICE void compute(Index item) const {
    TDNN_NO_UNROLL
    for (Index first = item * kWindow; first < (item + 1) * kWindow; first += arch::kLanes) {
      const Index i = first + arch::lane(), ray = i < rays.n_samples ? rays.indices[i] : 0;
      const bool starts_run = i < rays.n_samples && !rays.has(i - 1, ray);
      // Shuffled indices give mostly runs of one sample, which need no help from the other lanes.
      const bool is_alone = starts_run && !rays.has(i + 1, ray);
      for (Index c = 0; is_alone && c < n_channels; c++)
        add(ray, c, load(weights, i) * value(i, c));
      for (unsigned runs = arch::ballot(starts_run && !is_alone); runs; runs &= runs - 1) {
        add_run(first + first_voter(runs));
      }
    }
  }
};

struct AccumulateByIndexBackward : PerThread<AccumulateByIndexBackward>, WeightedValuesBackward {
  RayIndices rays;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    describe_gradients(a, rays.n_rays, rays.n_samples);
  }
  Index n_items() const { return rays.n_samples; }
  Index item_cost() const { return 64 * n_channels; }

  TDNN_DEVICE void compute(Index i) const {
    differentiate(i, rays.nearest(rays.indices[i]), rays.taint(rays.indices[i]));
  }
};

}  // namespace tdnn::kernels
