// Marches rays through occupancy grids, a sub-group to a ray. One pass counts each ray's samples.
// Once the host knows their total, a second pass walks from each ray's first sample to its last.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/occupancy.h"
#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/steps.h"

namespace tdnn::kernels {

// The part of a ray that lies between its planes and in the grids.
struct Path {
  Ray ray;
  float near, far;
  Crossing t;

  TDNN_DEVICE bool is_empty() const { return !(t.entry < t.exit); }
};

// Numbers the samples that the lanes keep, up to a limit.
struct Tally {
  int limit;
  int n = 0;

  // This lane's number, or -1.
  TDNN_DEVICE int take(bool is_kept) {
    const unsigned votes = arch::ballot(is_kept);
    const int number = n + arch::count_earlier_lanes(votes);
    n += arch::count_bits(votes);
    if (n > limit) n = limit;
    return is_kept && number < limit ? number : -1;
  }
  TDNN_DEVICE bool is_full() const { return n >= limit; }
};

struct March {
  static constexpr int kMaxSteps = 1 << 24;  // of a ray, which a float counts exactly
  static constexpr int kStride = 16;         // the steps that one look at the blocks may skip

  Index n_rays;
  Matrix origins, directions;
  OccupancyGrid grid;
  const float *nears, *fars, *jitters;
  float near, far;
  StepRule rule;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("rays_o", origins, n_rays, 3);
    a.input("rays_d", directions, n_rays, 3);
    grid.describe(a);
    a.optional("the near planes", nears, n_rays);
    a.optional("the far planes", fars, n_rays);
    a.optional("jitters", jitters, n_rays);
    a.scalar("near_plane", near);
    a.scalar("far_plane", far);
    rule.describe(a);
  }

  TDNN_DEVICE Path path(Index i) const {
    // Written so that a NaN plane stays one, and gives no samples.
    Path p{load_ray(origins, directions, i),
           nears && !(nears[i] < near) ? nears[i] : near,
           fars && !(fars[i] > far) ? fars[i] : far,
           {kFarthest, -kFarthest}};
    if (jitters && rule.size > 0) p.near += jitters[i] * rule.size;
    if (!p.ray.is_valid() || !(p.near < p.far)) return p;
    for (int level = 0; level < grid.shape.n_levels; level++) {
      const Crossing t = grid.crossing(p.ray, level);
      if (t.entry < t.exit) p.t = {arch::min(p.t.entry, t.entry), arch::max(p.t.exit, t.exit)};
    }
    p.t = {arch::max(p.t.entry, p.near), arch::min(p.t.exit, p.far)};
    return p;
  }

  TDNN_DEVICE Steps steps_of(const Path& p) const { return Steps(rule, p.near).from(p.t.entry); }

  TDNN_DEVICE bool keeps(const Path& p, const Steps& steps, float k, int level = 0) const {
    const float t = steps.middle(k);
    return t < p.far && grid.is_set(p.ray, t, level);
  }

  // Calls found(number, k) on one lane for each kept step k from `first` up to `end`. Each lane
  // looks over a stride of steps, and then all share the strides that may not be empty.
  template <class Found>
  TDNN_DEVICE void walk_steps(const Path& p, const Steps& steps, int first, int end, Tally& tally,
                              Found found) const {
    for (; first < end; first += arch::kLanes * kStride) {
      const int own = first + arch::lane() * kStride;
      const int own_level =
          own < end ? grid.level_to_search(p.ray, steps.start(own), steps.start(own + kStride))
                    : -1;
      for (unsigned strides = arch::ballot(own_level >= 0); strides;) {
        int owner = -1;  // the lane that looked over the stride which this one now helps with
        TDNN_UNROLL
        for (int part = 0; part * kStride < arch::kLanes; part++) {
          const int lowest = arch::count_bits(~strides & (strides - 1));
          if (strides && arch::lane() / kStride == part) owner = lowest;
          strides &= strides - 1;
        }
        const int level = arch::shuffle(own_level, owner < 0 ? 0 : owner);
        const int next = owner < 0 ? end : first + owner * kStride;
        TDNN_NO_UNROLL
        for (int offset = 0; offset < kStride; offset += arch::kLanes) {
          const int k = next + offset + arch::lane() % kStride;
          const int number = tally.take(k < end && keeps(p, steps, k, level));
          if (number >= 0) found(number, k);
        }
        if (tally.is_full()) return;
      }
    }
  }

  // Where the ray next meets a wall of the first level that holds it, or of a level before that.
  // `speed` gets the most cells that it crosses along an axis in a unit of t.
  TDNN_DEVICE float next_wall(const Path& p, float t, float& speed) const {
    float next = p.t.exit;
    for (int level = 0; level < grid.shape.n_levels; level++) {
      const Crossing box = grid.crossing(p.ray, level);
      if (!(box.entry < box.exit) || t >= box.exit) continue;
      next = arch::min(next, t < box.entry ? box.entry : box.exit);
      if (t < box.entry) continue;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        const float rate = p.ray.direction[a] * grid.scale(level, a);
        if (rate == 0) continue;
        const float origin = grid.position(p.ray, 0, level, a);
        // The wall nearest to the point, or else the one beyond it.
        const float wall = arch::floor(origin + t * rate + 0.5f), at = (wall - origin) / rate;
        const float beyond = at > t ? at : (wall + (rate > 0 ? 1 : -1) - origin) / rate;
        if (beyond > t) next = arch::min(next, beyond);
        speed = arch::max(speed, arch::abs(rate));
      }
      break;
    }
    return next;
  }

  // With no step size. Calls found(number, start, end) on one lane for each set cell.
  template <class Found>
  TDNN_DEVICE void walk_cells(const Path& p, Tally& tally, Found found) const {
    constexpr float kSliver = 1e-4f;  // of a cell: what rounding leaves where two walls coincide
    for (float t = p.t.entry; t < p.t.exit && !tally.is_full();) {
      float speed = 0;
      const float next = next_wall(p, t, speed);
      const bool is_kept = (next - t) * speed > kSliver && grid.is_set(p.ray, (t + next) / 2);
      const int number = tally.take(is_kept && arch::lane() == 0);
      if (number >= 0) found(number, t, next);
      t = next;
    }
  }
};

// `counts` ends with two flags. The first says that a ray has over `exact_steps` steps, so that its
// count is an estimate. The second says that one has over kMaxSteps.
struct CountSamples : PerSubGroup<CountSamples>, March {
  static constexpr int kProbes = 256;  // of an estimate
  const bool* mask;
  int limit, exact_steps;
  Index* counts;
  int* firsts;   // each ray's first kept step
  float* stops;  // where each ray's march ended

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.optional("rays_mask", mask, n_rays);
    a.scalar("traverse_steps_limit", limit);
    a.scalar("exact_steps", exact_steps);
    a.output(firsts, n_rays);
    a.output(stops, n_rays);
    a.zero_outputs(true);
    a.output(counts, n_rays + 2);
  }
  Index n_items() const { return n_rays; }
  Index item_cost() const { return Index(exact_steps) * 16; }

  TDNN_DEVICE int estimate(const Path& p, const Steps& steps, int n_steps) const {
    int n_kept = 0;
    for (int i = arch::lane(); i < kProbes; i += arch::kLanes) {
      n_kept += keeps(p, steps, Index(n_steps) * i / kProbes);
    }
    return Index(n_steps) * arch::sum_lanes(n_kept) / kProbes;
  }

  TDNN_DEVICE void compute(Index i) const {
    const Path p = path(i);
    const bool is_walked = !p.is_empty() && (!mask || mask[i]);
    Tally tally{limit > 0 ? limit : 2 * kMaxSteps};
    Index count = 0;
    if (is_walked && rule.size > 0) {
      const Steps steps = steps_of(p);
      const float n_steps = arch::floor(steps.index(p.t.exit)) + 1;
      if (!(n_steps <= kMaxSteps)) {
        counts[n_rays + 1] = 1;
      } else if (n_steps > exact_steps) {
        counts[n_rays] = 1;
        count = clamp_index(estimate(p, steps, n_steps), 0, tally.limit);
      } else {
        walk_steps(p, steps, 0, n_steps, tally, [&](int number, int k) TDNN_INLINE {
          if (number == 0) firsts[i] = k;
          if (number == limit - 1) stops[i] = steps.start(k + 1);
        });
      }
    } else if (is_walked) {
      walk_cells(p, tally, [&](int number, float, float end) TDNN_INLINE {
        if (number == limit - 1) stops[i] = end;
      });
    }
    if (arch::lane() > 0) return;
    counts[i] = count + tally.n;
    if (tally.n == 0 || !(rule.size > 0)) firsts[i] = 0;
    if (!tally.is_full()) stops[i] = is_walked ? p.t.exit : p.near;
  }
};

struct PlaceSamples : PerSubGroup<PlaceSamples>, March {
  const int* firsts;
  const Index* totals;  // the running sum of CountSamples' counts
  Index n_samples;
  Index* ray_indices;
  float *t_starts, *t_ends;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("firsts", firsts, n_rays);
    a.input("totals", totals, n_rays + 2);
    a.scalar("n_samples", n_samples);
    a.output(ray_indices, n_samples);
    a.output(t_starts, n_samples);
    a.output(t_ends, n_samples);
  }
  Index n_items() const { return n_samples ? n_rays : 0; }
  Index item_cost() const { return (n_samples / (n_rays + 1) + 64) * 512; }

  TDNN_DEVICE void compute(Index i) const {
    const Index begin = clamp_index(i ? totals[i - 1] : 0, 0, n_samples);
    Tally tally{int(clamp_index(clamp_index(totals[i], begin, n_samples) - begin, 0, kMaxSteps))};
    if (tally.is_full()) return;
    const auto place = [&](int number, float start, float end) TDNN_INLINE {
      ray_indices[begin + number] = i;
      t_starts[begin + number] = start;
      t_ends[begin + number] = end;
    };
    const Path p = path(i);
    if (rule.size > 0) {
      const Steps steps = steps_of(p);
      const float n_steps = arch::floor(steps.index(p.t.exit)) + 1;
      const int end = n_steps > 0 ? arch::min(n_steps, kMaxSteps) : 0;
      walk_steps(p, steps, clamp_index(firsts[i], 0, end), end, tally,
                 [&](int number, int k)
                     TDNN_INLINE { place(number, steps.start(k), steps.start(k + 1)); });
    } else {
      walk_cells(p, tally, place);
    }
    // Only if the two passes disagree, as when another thread has changed the rays between them.
    for (int number = tally.n + arch::lane(); number < tally.limit; number += arch::kLanes) {
      place(number, p.t.exit, p.t.exit);
    }
  }
};

}  // namespace tdnn::kernels
