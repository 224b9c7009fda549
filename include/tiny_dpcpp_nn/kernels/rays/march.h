// Marches rays through occupancy grids, a sub-group to a ray. One pass counts each ray's samples.
// A second walks from each ray's first sample to its last, and writes them.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/contraction.h"
#include "tiny_dpcpp_nn/kernels/rays/slots.h"
#include "tiny_dpcpp_nn/kernels/rays/walks.h"

namespace tdnn::kernels {

// What both passes take. `Grid` is NestedGrids or a ContractedGrid.
template <class Grid, bool kSkipsEvenly>
struct March {
  Index n_rays;
  Matrix origins, directions;
  Grid grid;
  const float *nears, *fars, *jitters;
  float near, far;
  StepRule rule;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("rays_o", origins, n_rays, 3);
    a.input("rays_d", directions, n_rays, 3);
    grid.describe(a);
    a.optional("the near planes", nears, n_rays);
    a.optional("the far planes", fars, n_rays);
    a.optional("jitters", jitters, n_rays);
    a.scalar("near_plane", near);
    a.scalar("far_plane", far);
    rule.describe(a);
    a.require(rule.size > 0 || (Grid::kIsBounded && !kSkipsEvenly),
              "the step size must be positive");
  }

  TDNN_DEVICE Segment segment(Index i) const {
    // Written so that a NaN plane stays one, and gives no samples.
    Segment s{load_ray(origins, directions, i),
              nears && !(nears[i] < near) ? nears[i] : near,
              fars && !(fars[i] > far) ? fars[i] : far,
              {kFarthest, -kFarthest}};
    if (jitters && rule.size > 0) s.near += jitters[i] * rule.size;
    if (!s.ray.is_valid() || !(s.near < s.far)) return s;
    const Crossing t = grid.enter(s.ray);
    s.t = {arch::max(t.entry, s.near), arch::min(t.exit, s.far)};
    return s;
  }

  // From the one in which the ray enters the grids.
  TDNN_DEVICE Steps steps_of(const Segment& s) const {
    return Steps(kSkipsEvenly ? rule.without_cone() : rule, s.near).from(s.t.entry);
  }

  // Calls found(number, step, interval) on one lane for each sample, where interval() gives its
  // start and end. A second walk may begin at
  // the `step` of the first sample.
  template <class Found>
  TDNN_DEVICE void walk(const Segment& s, int first, SampleCounter& counter, Found found) const {
    if constexpr (kSkipsEvenly) {
      walk_with_even_skips(grid, s, rule, counter, found);
    } else if (rule.size > 0) {
      const Steps steps = steps_of(s);
      walk_steps(grid, s, steps, first, counter, [&](int number, int k) TDNN_INLINE {
        found(number, k,
              [&]() TDNN_INLINE { return Crossing{steps.start(k), steps.start(k + 1)}; });
      });
    } else if constexpr (Grid::kIsBounded) {
      walk_cells(grid, s, counter, found);
    }
  }
};

// A ray of over `most_steps` steps is not walked, and gets a count that fits nowhere. One of over
// `exact_steps` gets an estimate, and sets the flag that follows the counts.
template <class Grid, bool kSkipsEvenly = false>
struct CountingPass : PerSubGroup<CountingPass<Grid, kSkipsEvenly>> {
  static constexpr int kProbes = 256;  // of an estimate
  static constexpr Index kTooMany = Index(1) << 38;

  March<Grid, kSkipsEvenly> march;
  const bool* mask;
  int limit, exact_steps, most_steps;
  Index* counts;
  int* firsts;   // each ray's first kept step
  float* stops;  // where each ray's march ended

  template <class Arguments>
  void describe(Arguments& a) {
    march.describe(a);
    a.optional("rays_mask", mask, march.n_rays);
    a.scalar("traverse_steps_limit", limit);
    a.scalar("exact_steps", exact_steps);
    a.scalar("most_steps", most_steps);
    a.output(firsts, march.n_rays);
    a.output(stops, march.n_rays);
    a.zero_outputs(true);
    a.output(counts, march.n_rays + 1);
  }
  Index n_items() const { return march.n_rays; }
  Index item_cost() const { return Index(exact_steps) * 16; }

  TDNN_DEVICE int estimate(const Segment& s, int n_steps) const {
    const Steps steps = march.steps_of(s);
    int n_kept = 0;
    for (int i = arch::lane(); i < kProbes; i += arch::kLanes) {
      n_kept += keeps(march.grid, s, steps.middle(Index(n_steps) * i / kProbes));
    }
    return Index(n_steps) * arch::sum_lanes(n_kept) / kProbes;
  }

  TDNN_DEVICE void compute(Index i) const {
    const Segment s = march.segment(i);
    const bool is_walked = !s.is_empty() && (!mask || mask[i]);
    const float n_steps =
        is_walked && march.rule.size > 0 ? march.steps_of(s).n_until(s.t.exit) : 0;
    SampleCounter counter{limit > 0 ? limit : 2 * kMaxSteps};
    Index count = 0;
    if (!(n_steps <= most_steps)) {
      count = kTooMany;
    } else if (n_steps > exact_steps) {
      counts[march.n_rays] = 1;
      count = clamp_index(estimate(s, n_steps), 0, counter.limit);
    } else if (is_walked) {
      march.walk(s, 0, counter, [&](int number, int step, auto interval) TDNN_INLINE {
        if (number == 0) firsts[i] = step;
        if (number == limit - 1) stops[i] = interval().exit;
      });
    }
    if (arch::lane() > 0) return;
    counts[i] = count + counter.n;
    if (counter.n == 0) firsts[i] = 0;
    if (!counter.is_full()) stops[i] = is_walked ? s.t.exit : s.near;
  }
};

template <class Grid, bool kSkipsEvenly = false>
struct PlacingPass : PerSubGroup<PlacingPass<Grid, kSkipsEvenly>> {
  March<Grid, kSkipsEvenly> march;
  const int* firsts;
  SampleSlots slots;

  template <class Arguments>
  void describe(Arguments& a) {
    march.describe(a);
    a.input("firsts", firsts, march.n_rays);
    slots.describe(a, march.n_rays, march.n_rays + 1);
  }
  Index n_items() const { return march.n_rays; }
  Index item_cost() const { return (slots.n_slots / (march.n_rays + 1) + 64) * 512; }

  TDNN_DEVICE void compute(Index i) const {
    const SampleSlots::Share share = slots.open(i);
    SampleCounter counter{share.count};
    if (counter.is_full()) return;
    const Segment s = march.segment(i);
    march.walk(s, firsts[i], counter, [&](int number, int, auto interval) TDNN_INLINE {
      const Crossing t = interval();
      slots.write(share, number, t.entry, t.exit);
    });
    // Only if the two passes disagree, as when another thread has changed the rays between them.
    for (int number = counter.n + arch::lane(); number < counter.limit; number += arch::kLanes) {
      slots.write(share, number, s.near, s.near);
    }
  }
};

using CountSamples = CountingPass<NestedGrids>;
using PlaceSamples = PlacingPass<NestedGrids>;
using CountSamplesEvenSkips = CountingPass<NestedGrids, true>;
using PlaceSamplesEvenSkips = PlacingPass<NestedGrids, true>;
using CountSamplesTanh = CountingPass<ContractedGrid<TanhContraction>>;
using PlaceSamplesTanh = PlacingPass<ContractedGrid<TanhContraction>>;
using CountSamplesSphere = CountingPass<ContractedGrid<SphereContraction>>;
using PlaceSamplesSphere = PlacingPass<ContractedGrid<SphereContraction>>;

}  // namespace tdnn::kernels
