// Weighted sums along rays, of any number of channels.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

struct AccumulateInputs {
  Matrix weights;
  Matrix values;  // if absent, one channel of ones
  Packing rays;
  Index n_channels;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    n_channels = 1;
    a.input("weights", weights, rays.n_samples);
    a.optional("values", values, rays.n_samples, n_channels);
    rays.describe(a);
  }

  TDNN_DEVICE float value(Index i, Index channel) const {
    return values.data ? load(values, i, channel) : 1;
  }
};

struct Accumulate : PerSubGroup<Accumulate>, AccumulateInputs {
  static constexpr int kAtOnce = 4;  // channels
  float* sums;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.output(sums, rays.n_rays, n_channels);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(64 * n_channels); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    for (Index first = 0; first < n_channels; first += kAtOnce) {
      float parts[kAtOnce] = {};
      for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
        const float weight = rays.checked(load(weights, i), i, ray);
        TDNN_UNROLL
        for (int c = 0; c < kAtOnce; c++) {
          if (first + c < n_channels) parts[c] += weight * value(i, first + c);
        }
      }
      TDNN_UNROLL
      for (int c = 0; c < kAtOnce; c++) {
        if (first + c >= n_channels) break;
        const float sum = arch::sum_lanes(parts[c]);
        if (arch::lane() == 0) sums[ray * n_channels + first + c] = sum;
      }
    }
  }
};

struct AccumulateBackward : PerSubGroup<AccumulateBackward>, AccumulateInputs {
  Matrix d_sums, d_weights, d_values;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("d_sums", d_sums, rays.n_rays, Index(n_channels));
    int wanted;
    a.scalar("wanted", wanted);
    d_weights.dtype = weights.dtype;
    d_values.dtype = values.dtype;
    a.zero_outputs(rays.may_have_gaps());
    a.output_if(wanted & 1, d_weights, rays.n_samples);
    a.output_if(wanted & 2, d_values, rays.n_samples, n_channels);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(64 * n_channels); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      const float weight = load(weights, i);
      float d_weight = 0;
      for (Index c = 0; c < n_channels; c++) {
        const float d_sum = load(d_sums, ray, c);
        if (d_weights.data) d_weight += d_sum * value(i, c);
        if (d_values.data) store(d_values, i, c, d_sum * weight);
      }
      if (d_weights.data) store(d_weights, i, 0, d_weight);
    }
  }
};

}  // namespace tdnn::kernels
