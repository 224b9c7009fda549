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
TDNN_DEVICE bool keeps(const Grid& grid, const Segment& s, float t) {
  return t < s.far && grid.is_set(s.ray, t, 0, grid.find_bit(s.ray, t, 0));
}

constexpr int kStride = 16;  // the steps that one look at the blocks may skip
// A CPU's one lane takes as many steps or strides at once, and does their arithmetic in vectors.
constexpr int kAtOnce = arch::kLanes == 1 ? kStride : 1;

// Tests the steps from k on, of a stride that may not be empty.
template <class Grid, class Found>
TDNN_DEVICE void search_stride(const Grid& grid, const Segment& s, const Steps& steps, int k,
                               int end, int level, SampleCounter& counter, Found found) {
  float middles[kAtOnce];
  int bits[kAtOnce];
  TDNN_NO_UNROLL
  for (int j = 0; j < kAtOnce; j++) middles[j] = steps.middle(k + j);
  TDNN_NO_UNROLL
  for (int j = 0; j < kAtOnce; j++) bits[j] = grid.find_bit(s.ray, middles[j], level);
  TDNN_NO_UNROLL
  for (int j = 0; j < kAtOnce; j++) {
    const bool is_before_far = k + j < end && middles[j] < s.far;
    const int number =
        counter.take(is_before_far && grid.is_set(s.ray, middles[j], level, bits[j]));
    if (number >= 0) found(number, k + j);
  }
}

// Calls found(number, k) on one lane for each kept step k from `first` on. Each lane looks over a
// stride of steps, and then all share the strides that may not be empty.
template <class Grid, class Found>
TDNN_DEVICE void walk_steps(const Grid& grid, const Segment& s, const Steps& steps, int first,
                            SampleCounter& counter, Found found) {
  const float n_steps = steps.n_until(s.t.exit);
  const int end = n_steps > 0 ? arch::min(n_steps, kMaxSteps) : 0;
  float low[3][kAtOnce], high[3][kAtOnce];
  first = first > 0 ? first : 0;
  for (int i = 0; first < end; first += arch::kLanes * kStride, i = (i + 1) % kAtOnce) {
    const int own = first + arch::lane() * kStride;
    if (i == 0) {
      TDNN_NO_UNROLL
      for (int j = 0; j < kAtOnce; j++) {
        const int k = own + j * kStride;
        const Box box = grid.bounds(s.ray, steps.start(k), steps.start(k + kStride));
        TDNN_UNROLL
        for (int a = 0; a < 3; a++) low[a][j] = box.low[a], high[a][j] = box.high[a];
      }
    }
    const Box box{{low[0][i], low[1][i], low[2][i]}, {high[0][i], high[1][i], high[2][i]}};
    const int own_level = own < end ? grid.level_to_search(box) : -1;
    for (unsigned strides = arch::ballot(own_level >= 0); strides;) {
      // The lane that looked over the stride which this one now helps with.
      int owner = first_voter(strides), k = end;
      TDNN_UNROLL
      for (int part = 0; part * kStride < arch::kLanes; part++) {
        if (strides && arch::lane() / kStride == part) {
          owner = first_voter(strides);
          k = first + owner * kStride + arch::lane() % kStride;
        }
        strides &= strides - 1;
      }
      search_stride(grid, s, steps, k, end, arch::shuffle(own_level, owner), counter, found);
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
      empty = arch::ballot(!keeps(grid, s, growing.middle(k)));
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

// Calls found(start, end) for each set cell between two walls, while that returns true.
template <class Found>
TDNN_DEVICE void cross_cells(const NestedGrids& grid, const Segment& s, Crossing walls,
                             Found found) {
  constexpr float kSliver = 1e-4f;  // of a cell: what rounding leaves where two walls coincide
  for (float t = walls.entry; t < walls.exit;) {
    float speed = 0;
    const float next = arch::min(next_wall(grid, s, t, speed), walls.exit);
    const bool is_kept = (next - t) * speed > kSliver && keeps(grid, s, (t + next) / 2);
    if (is_kept && !found(t, next)) return;
    t = next;
  }
}

// With no step size, each set cell is a sample. Each lane takes a part of the ray, and crosses it
// twice: first to count its samples, so that the later lanes can number theirs.
template <class Found>
TDNN_DEVICE void walk_cells(const NestedGrids& grid, const Segment& s, SampleCounter& counter,
                            Found found) {
  Crossing part = s.t;
  int number = 0, n_own = 0;
  if constexpr (arch::kLanes > 1) {
    float speed = 0;
    const float cut = s.t.entry + (s.t.exit - s.t.entry) * (arch::lane() + 1) / arch::kLanes;
    if (arch::lane() < arch::kLanes - 1) part.exit = next_wall(grid, s, cut, speed);
    part.entry = arch::from_earlier_lane(part.exit, 1, s.t.entry);
    cross_cells(grid, s, part, [&](float, float) TDNN_INLINE {
      n_own++;
      return true;
    });
    number = arch::running_sum(n_own) - n_own;
    if (n_own == 0) part.exit = part.entry;
  }
  int n_found = 0;
  cross_cells(grid, s, part, [&](float start, float end) TDNN_INLINE {
    if (number >= counter.limit) return false;
    found(number++, 0, [&]() TDNN_INLINE { return Crossing{start, end}; });
    n_found++;
    return true;
  });
  counter.n = arch::sum_lanes(n_found);
}

}  // namespace tdnn::kernels
