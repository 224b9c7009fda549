// Compositing, the loss against a pixel, the distortion and depth losses, and their gradients, in
// one kernel.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/distortion.h"
#include "tiny_dpcpp_nn/kernels/rays/light.h"
#include "tiny_dpcpp_nn/kernels/training/loss.h"

namespace tdnn::kernels {

// A number, or one on the device, which a replayed graph reads afresh.
struct TermWeight {
  float number;
  const float* on_device;

  template <class Arguments>
  void describe(Arguments& a, const char* name) {
    a.scalar(name, number);
    a.optional(name, on_device);
  }
  TDNN_DEVICE float value() const { return on_device ? *on_device : number; }
};

// The loss is the sum of `shares`. The rays' samples must lie in the rays' order.
struct RayLoss : PerSubGroup<RayLoss> {
  static constexpr float kSaturated =
      1e-13f;  // Passing less, a sample's gradient is only rounding.

  const float *densities, *lengths, *fractions, *distances, *penalties;
  Matrix colours;
  Packing rays;
  const float *backgrounds, *targets, *depths, *gains;
  Loss::Kind kind;
  TermWeight distortion_weight, depth_weight;
  float *shares, *d_densities, *d_colours, *d_gains;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("densities", densities, rays.n_samples);
    a.input("colours", colours, rays.n_samples, 3);
    a.input("lengths", lengths, rays.n_samples);
    a.input("fractions", fractions, rays.n_samples);
    a.optional("distances", distances, rays.n_samples);
    a.optional("penalties", penalties, rays.n_samples);
    rays.describe_packed(a);
    a.input("backgrounds", backgrounds, rays.n_rays, 3);
    a.input("targets", targets, rays.n_rays, 3);
    a.optional("depths", depths, rays.n_rays);
    a.optional("gains", gains, rays.n_rays, 3);
    a.scalar("kind", kind);
    distortion_weight.describe(a, "distortion_weight");
    depth_weight.describe(a, "depth_weight");
    a.require(kind >= Loss::Kind::l1 && kind <= Loss::Kind::log_l1, "kind names no loss");
    a.require(rays.n_rays > 0, "there must be a ray");
    a.require(distances || !depths, "distances are missing");
    a.output(shares, rays.n_rays);
    a.output(d_densities, rays.n_samples);
    a.output(d_colours, rays.n_samples, 3);
    a.output_if(gains, d_gains, rays.n_rays, 3);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(1024); }

  // The default is for a lane past the ray's end.
  struct Sample : Absorption {
    float fraction = 0, colour[3] = {};
    float penalty = 0;  // what its weight costs, apart from colour and distortion
  };

  TDNN_DEVICE Sample sample(Index i, Span span, float depth, float reward) const {
    if (i >= span.end) return {};
    Sample s{Absorption::of_depth(densities[i] * lengths[i]), fractions[i]};
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) s.colour[c] = load(colours, i, c);
    if (penalties) s.penalty = penalties[i];
    if (depth > 0)
      s.penalty -= reward * arch::min(distances[i], depth) / arch::max(distances[i], depth);
    return s;
  }

  TDNN_DEVICE void clear_padding(Index begin, Index end) const {
    for (Index i = begin + arch::lane(); i < end; i += arch::kLanes) {
      d_densities[i] = d_colours[3 * i] = d_colours[3 * i + 1] = d_colours[3 * i + 2] = 0;
    }
  }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    if (ray == 0) clear_padding(0, span.begin);
    clear_padding(span.end, ray + 1 < rays.n_rays ? rays.span(ray + 1).begin : rays.n_samples);
    // A ray of known depth costs `reward`, and earns it back by stopping its light at that depth.
    const float depth = depths && depths[ray] > 0 && depths[ray] < 3e38f ? depths[ray] : 0;
    const float reward = depth > 0 ? depth_weight.value() : 0;

    // The first pass composites the ray.
    Light light;
    PairDistances all_pairs;
    float colour[3] = {}, opacity = span.taint, spread = 0, penalty = 0;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Sample s = sample(first + arch::lane(), span, depth, reward);
      const float weight = light.reaching(s) * s.alpha;
      opacity += weight;
      spread += all_pairs.next(weight, s.fraction);
      penalty += weight * s.penalty;
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) colour[c] += weight * s.colour[c];
    }
    opacity = arch::sum_lanes(opacity);
    spread = arch::sum_lanes(spread);
    penalty = arch::sum_lanes(penalty);
    float gain[3], seen[3];
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) {
      colour[c] = arch::sum_lanes(colour[c]);
      gain[c] = gains ? gains[3 * ray + c] : 1;
      seen[c] = gain[c] * colour[c] + (1 - opacity) * backgrounds[3 * ray + c];
    }

    // The loss, and its slopes by those sums. `moved` sums each weight times the slope by it.
    const float per_ray = 1.f / rays.n_rays, d_spread = distortion_weight.value() * per_ray;
    float share = d_spread * spread + (reward + penalty) * per_ray, d_colour[3], d_opacity = 0;
    float moved = 2 * d_spread * spread + penalty * per_ray;
    Loss loss{};
    loss.kind = kind;
    loss.n_columns = 3;
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) {
      // A photograph shows all that is too bright for its exposure as 1.
      const bool is_clipped = gains && targets[3 * ray + c] == 1 && seen[c] > 1;
      const Loss::Term term = is_clipped ? Loss::Term{} : loss.term(seen, c, targets[3 * ray + c]);
      const float d_seen = term.slope * per_ray / 3 + span.taint;
      share += term.value * per_ray / 3;
      d_colour[c] = d_seen * gain[c];
      d_opacity -= d_seen * backgrounds[3 * ray + c];
      moved += d_colour[c] * colour[c];
      if (d_gains && arch::lane() == 0) d_gains[3 * ray + c] = d_seen * colour[c];
    }
    moved += d_opacity * opacity;
    if (arch::lane() == 0) shares[ray] = share;

    // The second pass finds the gradients. A denser sample gains weight, and all behind it lose.
    light = {};
    PairDistances pairs;
    SumBefore in_front;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const Sample s = sample(i, span, depth, reward);
      const float arriving = light.reaching(s), weight = arriving * s.alpha;
      float d_weight = d_opacity + s.penalty * per_ray +
                       d_spread * pairs.next_slopes(weight, s.fraction, all_pairs).by_weight;
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) d_weight += d_colour[c] * s.colour[c];
      const float behind = moved - in_front.next(weight * d_weight) - weight * d_weight;
      if (i >= span.end) continue;
      const float d_exponent = arriving * s.passed * d_weight - (i + 1 < span.end ? behind : 0);
      d_densities[i] = s.passed < kSaturated ? 0 : lengths[i] * d_exponent;
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) d_colours[3 * i + c] = weight * d_colour[c];
    }
  }
};

}  // namespace tdnn::kernels
