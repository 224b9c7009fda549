// Weighted sums along rays, of any number of channels.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

// The lanes share out each whole band of channels, so that they read adjacent values. For the
// channels that are left, which are all of a colour's, they share out the samples.
struct WeightedValues {
  static constexpr int kEach = arch::kLanes > 1 ? 1 : 16;  // a lane's channels in a band
  static constexpr int kBand = kEach * arch::kLanes;
  static constexpr int kAtOnce = 4;  // of the channels that are left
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

  TDNN_DEVICE Index n_in_bands() const { return n_channels / kBand * kBand; }
  TDNN_DEVICE bool is_float32() const {
    return weights.dtype == DType::float32 && values.data && values.dtype == DType::float32;
  }

  // The sub-group sums a span, and for each channel one lane calls found(channel, sum).
  template <class Found>
  TDNN_DEVICE void sum(Span span, Found found) const {
    for (Index first = arch::lane() * kEach; first < n_in_bands(); first += kBand) {
      float totals[kEach] = {};
      for (Index i = span.begin; i < span.end; i++) {
        const float weight = load(weights, i);
        for (int c = 0; c < kEach; c++) totals[c] += weight * load(values, i, first + c);
      }
      for (int c = 0; c < kEach; c++) found(first + c, totals[c] + span.taint);
    }
    for (Index first = n_in_bands(); first < n_channels; first += kAtOnce) {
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

  TDNN_DEVICE bool is_all_float32() const {
    return is_float32() && d_sums.dtype == DType::float32 && d_weights.dtype == DType::float32 &&
           d_values.dtype == DType::float32;
  }

  struct Owner {
    Index ray;
    float taint;
  };

  // Gives the bands' part of the gradient of a sample's weight.
  TDNN_DEVICE float differentiate_bands(Index i, Owner owner) const {
    const float weight = load(weights, i) + owner.taint;
    float parts[kEach] = {}, d_sum[kEach], total = 0;
    for (Index first = arch::lane() * kEach; first < n_in_bands(); first += kBand) {
      for (int c = 0; c < kEach; c++) d_sum[c] = load(d_sums, owner.ray, first + c);
      if (d_weights.data) {
        for (int c = 0; c < kEach; c++) parts[c] += d_sum[c] * load(values, i, first + c);
      }
      if (d_values.data) {
        for (int c = 0; c < kEach; c++) store(d_values, i, first + c, d_sum[c] * weight);
      }
    }
    for (int c = 0; c < kEach; c++) total += parts[c];
    return arch::sum_lanes(total);
  }

  // The sub-group takes the samples from `begin` up to `end`. owner_of(i) gives an Owner.
  template <class OwnerOf>
  TDNN_DEVICE void differentiate(Index begin, Index end, OwnerOf owner_of) const {
    for (Index first = begin; first < end; first += arch::kLanes) {
      float d_weight = 0;
      const int n_banded = n_in_bands() ? clamp_index(end - first, 0, arch::kLanes) : 0;
      TDNN_NO_UNROLL
      for (int j = 0; j < n_banded; j++) {
        const float part = differentiate_bands(first + j, owner_of(first + j));
        if (j == arch::lane()) d_weight = part;
      }
      const Index i = first + arch::lane();
      if (i >= end) continue;
      const Owner owner = owner_of(i);
      const float weight = load(weights, i) + owner.taint;
      for (Index c = n_in_bands(); c < n_channels; c++) {
        const float d_sum = load(d_sums, owner.ray, c);
        if (d_weights.data) d_weight += d_sum * value(i, c);
        if (d_values.data) store(d_values, i, c, d_sum * weight);
      }
      if (d_weights.data) store(d_weights, i, 0, d_weight + owner.taint);
    }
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
  TDNN_DEVICE bool is_usual() const { return is_float32(); }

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
  TDNN_DEVICE bool is_usual() const { return is_all_float32(); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    differentiate(span.begin, span.end, [&](Index) TDNN_INLINE { return Owner{ray, span.taint}; });
  }
};

// Each sample's ray, in any order.
struct RayIndices {
  static constexpr int kWindow = 32;  // the samples of one item
  Index n_samples, n_rays;
  const Index* indices;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("ray_indices", indices, n_samples);
    a.scalar("n_rays", n_rays);
    a.require(n_rays > 0 || (n_rays == 0 && n_samples == 0), "n_rays must be positive");
  }

  Index n_windows() const { return (n_samples + kWindow - 1) / kWindow; }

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
  static constexpr int kWindow = RayIndices::kWindow;
  RayIndices rays;
  float* sums;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    a.zero_outputs(true);
    a.output(sums, rays.n_rays, n_channels);
  }
  Index n_items() const { return rays.n_windows(); }
  Index item_cost() const { return kWindow * 64 * n_channels; }
  TDNN_DEVICE bool is_usual() const { return is_float32(); }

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

  // Sums all the runs that lie within the lanes' samples at once. `n_after` of a lane's run follow
  // its sample i.
  TDNN_DEVICE void add_short_runs(Index i, Index ray, int n_after, bool is_adding) const {
    const bool is_sample = i < rays.n_samples;
    const float weight = is_sample ? load(weights, i) : 0;
    for (Index c = 0; c < n_channels; c++) {
      float total = is_sample ? weight * value(i, c) : 0;
      TDNN_UNROLL
      for (int step = 1; step < arch::kLanes; step *= 2) {
        const float later = arch::shuffle(total, (arch::lane() + step) % arch::kLanes);
        if (step <= n_after) total += later;
      }
      if (is_adding) add(ray, c, total);
    }
  }

  TDNN_DEVICE void compute(Index item) const {
    TDNN_NO_UNROLL
    for (Index first = item * kWindow; first < (item + 1) * kWindow; first += arch::kLanes) {
      const Index i = first + arch::lane(), ray = i < rays.n_samples ? rays.indices[i] : 0;
      const bool starts_run = i < rays.n_samples && !rays.has(i - 1, ray);
      if (!arch::ballot(starts_run)) continue;
      const int n_after = first_voter(arch::ballot(!rays.has(i + 1, ray)) >> arch::lane());
      const bool is_short = starts_run && n_after < arch::kLanes && !n_in_bands();
      if (arch::ballot(is_short)) add_short_runs(i, ray, n_after, is_short);
      for (unsigned runs = arch::ballot(starts_run && !is_short); runs; runs &= runs - 1) {
        add_run(first + first_voter(runs));
      }
    }
  }
};

struct AccumulateByIndexBackward : PerSubGroup<AccumulateByIndexBackward>, WeightedValuesBackward {
  static constexpr int kWindow = RayIndices::kWindow;
  RayIndices rays;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_terms(a, rays.n_samples);
    rays.describe(a);
    describe_gradients(a, rays.n_rays, rays.n_samples);
  }
  Index n_items() const { return rays.n_windows(); }
  Index item_cost() const { return kWindow * 64 * n_channels; }
  TDNN_DEVICE bool is_usual() const { return is_all_float32(); }

  TDNN_DEVICE void compute(Index item) const {
    const Index end = clamp_index((item + 1) * kWindow, 0, rays.n_samples);
    differentiate(item * kWindow, end, [&](Index i) TDNN_INLINE {
      return Owner{rays.nearest(rays.indices[i]), rays.taint(rays.indices[i])};
    });
  }
};

}  // namespace tdnn::kernels
