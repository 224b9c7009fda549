// Mip-NeRF 360's distortion loss: the sum over pairs of samples of w_i w_j |m_i - m_j|, plus a
// third of the sum of w_i^2 length_i. The midpoints m are in order, so running sums replace the
// pairs.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

// The sum over pairs, along a ray with one sample a lane.
struct PairDistances {
  SumBefore mass, moment;

  // The terms of the pairs in which this lane's sample is the later.
  TDNN_DEVICE float next(float weight, float middle) {
    return 2 * weight * (middle * mass.next(weight) - moment.next(weight * middle));
  }

  struct Slopes {
    float by_weight, by_middle;
  };

  // In place of `next`, on a second pass. `all` has the totals of the first.
  TDNN_DEVICE Slopes next_slopes(float weight, float middle, const PairDistances& all) {
    // What lies before the sample, less what lies behind it.
    const float net_mass = 2 * mass.next(weight) + weight - all.mass.total;
    const float net_moment = 2 * moment.next(weight * middle) + weight * middle - all.moment.total;
    return {2 * (middle * net_mass - net_moment), 2 * weight * net_mass};
  }
};

struct DistortionInputs {
  Matrix weights;
  const float *t_starts, *t_ends;
  Packing rays;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("weights", weights, rays.n_samples);
    a.input("t_starts", t_starts, rays.n_samples);
    a.input("t_ends", t_ends, rays.n_samples);
    rays.describe(a);
  }

  struct Sample {
    float weight, length, middle;
  };

  // Midpoints count from the ray's first sample, which keeps the digits of their differences.
  TDNN_DEVICE Sample sample(Index i, Span span) const {
    if (i >= span.end) return {0, 0, 0};
    const float length = t_ends[i] - t_starts[i];
    return {load(weights, i), length, t_starts[i] - t_starts[span.begin] + length / 2};
  }
};

struct Distortion : PerSubGroup<Distortion>, DistortionInputs {
  float* losses;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.output(losses, rays.n_rays, 1);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(256); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    PairDistances pairs;
    float loss = span.taint;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Sample s = sample(first + arch::lane(), span);
      loss += pairs.next(s.weight, s.middle) + s.weight * s.weight * s.length / 3;
    }
    loss = arch::sum_lanes(loss);
    if (arch::lane() == 0) losses[ray] = loss;
  }
};

struct DistortionBackward : PerSubGroup<DistortionBackward>, DistortionInputs {
  Matrix d_losses, d_weights;
  float *d_starts, *d_ends;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("d_losses", d_losses, rays.n_rays, 1);
    int wanted;
    a.scalar("wanted", wanted);
    d_weights.dtype = weights.dtype;
    a.zero_outputs(rays.may_have_gaps());
    a.output_if(wanted & 1, d_weights, rays.n_samples);
    a.output_if(wanted & 2, d_starts, rays.n_samples);
    a.output_if(wanted & 4, d_ends, rays.n_samples);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(384); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    const float d_loss = load(d_losses, ray) + span.taint;
    float all_mass = 0, all_moment = 0;
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      const Sample s = sample(i, span);
      all_mass += s.weight;
      all_moment += s.weight * s.middle;
    }
    const PairDistances all{{arch::sum_lanes(all_mass)}, {arch::sum_lanes(all_moment)}};

    PairDistances pairs;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const Sample s = sample(i, span);
      const auto slopes = pairs.next_slopes(s.weight, s.middle, all);
      if (i >= span.end) continue;
      const float d_weight = slopes.by_weight + 2 * s.weight * s.length / 3;
      const float d_length = s.weight * s.weight / 3;
      if (d_weights.data) store(d_weights, i, 0, d_loss * d_weight);
      if (d_starts) d_starts[i] = d_loss * (slopes.by_middle / 2 - d_length);
      if (d_ends) d_ends[i] = d_loss * (slopes.by_middle / 2 + d_length);
    }
  }
};

}  // namespace tdnn::kernels
