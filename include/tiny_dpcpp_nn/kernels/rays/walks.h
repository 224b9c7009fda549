// The three ways in which a sub-group finds a ray's samples: by steps, by steps that skip empty
// space evenly, and cell by cell.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/occupancy.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"
#include "tiny_dpcpp_nn/kernels/rays/steps.h"

namespace tdnn::kernels {

constexpr int kMaxSteps = 1 << 24;  // of a ray, which a float counts exactly

// The part of a ray that lies between its planes and in the grids.
struct Segment {
  Ray ray;
  float near, far;
  Crossing t;

  TDNN_DEVICE bool is_empty() const { return !(t.entry < t.exit); }
};

template <class Grid>
TDNN_DEVICE bool keeps(const Grid& grid, const Segment& s, const Steps& steps, float k,
                       int level = 0) {
  const float t = steps.middle(k);
  return t < s.far && grid.is_set(s.ray, t, level);
}

// Calls found(number, k) on one lane for each kept step k from `first` on. Each lane looks over a
// stride of steps, and then all share the strides that may not be empty.
template <class Grid, class Found>
TDNN_DEVICE void walk_steps(const Grid& grid, const Segment& s, const Steps& steps, int first,
                            SampleCounter& counter, Found found) {
  constexpr int kStride = 16;
  const float n_steps = steps.n_until(s.t.exit);
  const int end = n_steps > 0 ? arch::min(n_steps, kMaxSteps) : 0;
  for (first = first > 0 ? first : 0; first < end; first += arch::kLanes * kStride) {
    const int own = first + arch::lane() * kStride;
    const int own_level =
        own < end ? grid.level_to_search(s.ray, steps.start(own), steps.start(own + kStride)) : -1;
    for (unsigned strides = arch::ballot(own_level >= 0); strides;) {
      int owner = -1;  // the lane that looked over the stride which this one now helps with
      TDNN_UNROLL
      for (int part = 0; part * kStride < arch::kLanes; part++) {
        if (strides && arch::lane() / kStride == part) owner = first_voter(strides);
        strides &= strides - 1;
      }
      const int level = arch::shuffle(own_level, owner < 0 ? 0 : owner);
      const int next = owner < 0 ? end : first + owner * kStride;
      TDNN_NO_UNROLL
      for (int offset = 0; offset < kStride; offset += arch::kLanes) {
        const int k = next + offset + arch::lane() % kStride;
        const int number = counter.take(k < end && keeps(grid, s, steps, k, level));
        if (number >= 0) found(number, k);
      }
      if (counter.is_full()) return;
    }
  }
}

// nerfacc 0.3's rule for a cone in a box. Steps grow through set cells, but an empty step's
// midpoint moves on by the smallest step until its cell is set.
template <class Found>
TDNN_DEVICE void walk_with_even_skips(const NestedGrids& grid, const Segment& s,
                                      const StepRule& rule, SampleCounter& counter, Found found) {
  for (float start = s.near; !counter.is_full();) {
    const Steps growing(rule, start);
    int n_kept = 0;
    for (unsigned empty = 0; !empty && !counter.is_full(); n_kept += first_voter(empty)) {
      const int k = n_kept + arch::lane();
      empty = arch::ballot(!keeps(grid, s, growing, k));
      const int number = counter.take(arch::lane() < first_voter(empty));
      const auto interval = [&]() TDNN_INLINE {
        return Crossing{growing.start(k), growing.start(k + 1)};
      };
      if (number >= 0) found(number, 0, interval);
    }

    const float after_empty = growing.middle(n_kept) + rule.size / 2;
    const Steps even =
        Steps(rule.without_cone(), after_empty).from(arch::max(s.t.entry, after_empty));
    SampleCounter next_set{1};
    int step = 0;
    walk_steps(grid, s, even, 0, next_set, [&](int, int k) TDNN_INLINE { step = k; });
    if (!next_set.is_full()) return;
    const float middle = even.middle(arch::sum_lanes(step));
    const float half = arch::max(rule.size, middle * rule.cone) / 2;
    if (!(middle + half > start)) return;  // too far out for a float to hold a step
    start = middle + half;
    const int number = counter.take(arch::lane() == 0);
    if (number >= 0) found(number, 0, [&]() TDNN_INLINE { return Crossing{middle - half, start}; });
  }
}

// Where the ray next meets a wall of the first level that holds it, or of a level before that.
// `speed` gets the most cells that it crosses along an axis in a unit of t.
TDNN_DEVICE float next_wall(const NestedGrids& grid, const Segment& s, float t, float& speed) {
  float next = s.t.exit;
  for (int level = 0; level < grid.shape.n_levels; level++) {
    const Crossing box = grid.crossing(s.ray, level);
    if (!(box.entry < box.exit) || t >= box.exit) continue;
    next = arch::min(next, t < box.entry ? box.entry : box.exit);
    if (t < box.entry) continue;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float rate = s.ray.direction[a] * grid.scale(level, a);
      if (rate == 0) continue;
      const float origin = grid.position(s.ray, 0, level, a);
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

// With no step size, each set cell is a sample.
template <class Found>
TDNN_DEVICE void walk_cells(const NestedGrids& grid, const Segment& s, SampleCounter& counter,
                            Found found) {
  constexpr float kSliver = 1e-4f;  // of a cell: what rounding leaves where two walls coincide
  for (float t = s.t.entry; t < s.t.exit && !counter.is_full();) {
    float speed = 0;
    const float next = next_wall(grid, s, t, speed);
    const bool is_kept = (next - t) * speed > kSliver && grid.is_set(s.ray, (t + next) / 2, 0);
    const int number = counter.take(is_kept && arch::lane() == 0);
    if (number >= 0) found(number, 0, [&]() TDNN_INLINE { return Crossing{t, next}; });
    t = next;
  }
}

}  // namespace tdnn::kernels
