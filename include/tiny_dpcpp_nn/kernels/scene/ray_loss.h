// Compositing, the loss against a pixel, the distortion loss and their gradients, in one kernel.
#pragma once

#include "tiny_dpcpp_nn/kernels/training/loss.h"
#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

// The loss is the sum of `shares`. The rays' samples must lie in the rays' order.
struct RayLoss : PerSubGroup<RayLoss> {
  static constexpr float kSaturated = 30;  // an optical depth, whose gradient is only rounding

  Index n_samples, n_rays;
  const float *densities, *lengths, *fractions, *backgrounds, *targets;
  Matrix colours;
  const Index* packed_info;
  Loss::Kind kind;
  float distortion_weight;
  float *shares, *d_densities, *d_colours;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("densities", densities, n_samples);
    a.input("colours", colours, n_samples, 3);
    a.input("lengths", lengths, n_samples);
    a.input("fractions", fractions, n_samples);
    a.input("packed_info", packed_info, n_rays, 2);
    a.input("backgrounds", backgrounds, n_rays, 3);
    a.input("targets", targets, n_rays, 3);
    a.scalar("kind", kind);
    a.scalar("distortion_weight", distortion_weight);
    a.require(kind >= Loss::Kind::l1 && kind <= Loss::Kind::log_l1, "kind names no loss");
    a.require(n_rays > 0, "there must be a ray");
    a.output(shares, n_rays);
    a.output(d_densities, n_samples);
    a.output(d_colours, n_samples, 3);
  }
  Index n_items() const { return n_rays; }
  Index item_cost() const { return 1024 * (n_samples / n_rays + 1); }

  static TDNN_DEVICE Index limit(Index value, Index low, Index high) {
    return value < low ? low : value > high ? high : value;
  }

  // Goes along a ray, with one sample a lane.
  struct Walk {
    SumBefore depth, mass, moment;
    float own_depth, light, weight, fraction, mass_before, moment_before;
    float contrast[3];  // with the background

    TDNN_DEVICE void next(const RayLoss& op, Index ray, Index i, bool is_real) {
      own_depth = is_real ? op.densities[i] * op.lengths[i] : 0;
      light = arch::exp(-depth.next(own_depth));
      weight = -light * arch::expm1(-own_depth);
      fraction = is_real ? op.fractions[i] : 0;
      mass_before = mass.next(weight);
      moment_before = moment.next(weight * fraction);
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) {
        contrast[c] = is_real ? load(op.colours, i, c) - op.backgrounds[3 * ray + c] : 0;
      }
    }
  };

  TDNN_DEVICE void clear(Index begin, Index end) const {
    for (Index i = begin + arch::lane(); i < end; i += arch::kLanes) {
      d_densities[i] = d_colours[3 * i] = d_colours[3 * i + 1] = d_colours[3 * i + 2] = 0;
    }
  }

  TDNN_DEVICE void compute(Index ray) const {
    const Index begin = limit(packed_info[2 * ray], 0, n_samples);
    const Index end = begin + limit(packed_info[2 * ray + 1], 0, n_samples - begin);
    if (ray == 0) clear(0, begin);
    clear(end, ray + 1 < n_rays ? limit(packed_info[2 * ray + 2], 0, n_samples) : n_samples);

    Walk all{};
    float seen[3] = {}, spread = 0;
    for (Index first = begin; first < end; first += arch::kLanes) {
      all.next(*this, ray, first + arch::lane(), first + arch::lane() < end);
      spread += 2 * all.weight * (all.fraction * all.mass_before - all.moment_before);
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) seen[c] += all.weight * all.contrast[c];
    }

    const float per_ray = 1.f / n_rays, pull = distortion_weight * per_ray;
    float share = pull * arch::sum_lanes(spread), slopes[3];
    float total = 2 * share;  // of each weight times the loss's slope by it
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) seen[c] = arch::sum_lanes(seen[c]) + backgrounds[3 * ray + c];
    Loss loss{};
    loss.kind = kind;
    loss.n_columns = 3;
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) {
      const Loss::Term term = loss.term(seen, c, targets[3 * ray + c]);
      share += term.value * per_ray / 3;
      slopes[c] = term.slope * per_ray / 3;
      total += slopes[c] * (seen[c] - backgrounds[3 * ray + c]);
    }
    if (arch::lane() == 0) shares[ray] = share;

    Walk at{};
    SumBefore in_front;
    for (Index first = begin; first < end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      at.next(*this, ray, i, i < end);
      const float net_mass = 2 * at.mass_before - all.mass.total;
      const float net_moment = 2 * at.moment_before - all.moment.total;
      float d_weight = 2 * pull * (at.fraction * net_mass - net_moment);
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) d_weight += slopes[c] * at.contrast[c];
      const float behind = total - in_front.next(at.weight * d_weight) - at.weight * d_weight;
      if (i >= end) continue;
      const float d_depth = (at.light - at.weight) * d_weight - (i + 1 < end ? behind : 0);
      d_densities[i] = at.own_depth > kSaturated ? 0 : lengths[i] * d_depth;
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) d_colours[3 * i + c] = at.weight * slopes[c];
    }
  }
};

}  // namespace tdnn::kernels
