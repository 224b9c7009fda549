// Rays, and where they cross axis-aligned boxes.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

constexpr float kFarthest = 3e38f;

struct Ray {
  float origin[3], direction[3];

  TDNN_DEVICE float at(float t, int axis) const { return origin[axis] + t * direction[axis]; }

  // Finite, and going somewhere.
  TDNN_DEVICE bool is_valid() const {
    bool is_finite = true, moves = false;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      is_finite &= arch::abs(origin[a]) < kFarthest && arch::abs(direction[a]) < kFarthest;
      moves |= direction[a] != 0;
    }
    return is_finite && moves;
  }
};

TDNN_DEVICE Ray load_ray(const Matrix& origins, const Matrix& directions, Index i) {
  return {{load(origins, i, 0), load(origins, i, 1), load(origins, i, 2)},
          {load(directions, i, 0), load(directions, i, 1), load(directions, i, 2)}};
}

struct Box {
  float low[3], high[3];

  static TDNN_DEVICE Box between(const float (&from)[3], const float (&to)[3]) {
    Box box;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      box.low[a] = from[a] < to[a] ? from[a] : to[a];
      box.high[a] = from[a] < to[a] ? to[a] : from[a];
    }
    return box;
  }
};

// The distances between which a ray is inside something. A wall counts as inside.
struct Crossing {
  float entry = -kFarthest, exit = kFarthest;

  TDNN_DEVICE void narrow(float origin, float direction, float low, float high) {
    if (direction == 0) {
      if (!(origin >= low && origin <= high)) *this = {kFarthest, -kFarthest};
      return;
    }
    const float at_low = (low - origin) / direction, at_high = (high - origin) / direction;
    entry = arch::max(entry, direction > 0 ? at_low : at_high);
    exit = arch::min(exit, direction > 0 ? at_high : at_low);
  }
};

struct IntersectBoxes : PerThread<IntersectBoxes> {
  Index n_rays, n_boxes;
  Matrix origins, directions;
  const float* boxes;
  float near, far, miss_value;
  float *t_mins, *t_maxs;
  bool* hits;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("rays_o", origins, n_rays, 3);
    a.input("rays_d", directions, n_rays, 3);
    a.input("aabbs", boxes, n_boxes, 6);
    a.scalar("near_plane", near);
    a.scalar("far_plane", far);
    a.scalar("miss_value", miss_value);
    a.output(t_mins, n_rays, n_boxes);
    a.output(t_maxs, n_rays, n_boxes);
    a.output(hits, n_rays, n_boxes);
  }
  Index n_items() const { return n_rays * n_boxes; }

  TDNN_DEVICE void compute(Index item) const {
    const Ray ray = load_ray(origins, directions, item / n_boxes);
    const float* box = boxes + item % n_boxes * 6;
    Crossing t;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) t.narrow(ray.origin[a], ray.direction[a], box[a], box[a + 3]);
    const bool is_hit = ray.is_valid() && t.entry <= t.exit && t.exit > 0;
    t_mins[item] = is_hit ? arch::max(t.entry, near) : miss_value;
    t_maxs[item] = is_hit ? arch::min(t.exit, far) : miss_value;
    hits[item] = is_hit;
  }
};

}  // namespace tdnn::kernels
