// Rendering with early exit. Each pass takes the next few samples of the rays that are still alive,
// and adds them to those rays' sums. Sample k of the j-th living ray is number k * n_alive + j, so
// that neighbouring samples belong to neighbouring pixels.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/light.h"
#include "tiny_dpcpp_nn/kernels/scene/cube_ray.h"

namespace tdnn::kernels {

// Clears the marks that it takes. `has_more` says whether a ray has any left.
struct TakeSamples : PerThread<TakeSamples> {
  CubeRays rays;
  int* marks;
  Index n_alive;
  const Index* alive;
  int n_each;
  SampleArrays samples;
  bool* has_more;

  template <class Arguments>
  void describe(Arguments& a) {
    rays.describe(a);
    a.update("marks", marks, Index(rays.n_words), rays.n_rays);
    a.input("alive", alive, n_alive);
    a.scalar("n_each", n_each);
    a.require(n_each >= 0, "n_each must not be negative");
    samples.describe(a, n_alive * n_each);
    a.output(has_more, n_alive);
  }
  Index n_items() const { return n_alive; }
  Index item_cost() const { return 512 * Index(n_each + 1); }

  TDNN_DEVICE void compute(Index j) const {
    const Index ray = alive[j];
    int k = 0;
    unsigned bits = 0;
    if (ray >= 0 && ray < rays.n_rays) {
      const CubeRay along = rays[ray];
      int* own = marks + ray;
      // One loop over the samples keeps a sub-group's writes together.
      for (int word = 0;; k++) {
        while (!bits && word < rays.n_words) bits = own[word++ * rays.n_rays];
        if (!bits || k == n_each) break;
        samples.write(k * n_alive + j, ray, along, 32 * (word - 1) + take_mark(bits));
        if (!bits || k == n_each - 1) own[(word - 1) * rays.n_rays] = bits;
      }
    }
    has_more[j] = bits;
    for (; k < n_each; k++) samples.pad(k * n_alive + j, ray);
  }
};

// `sums` has a row each for the weighted red, green and blue, for the distance at which half of the
// light is gone, and for the opacity. A ray that is nearly opaque is scaled up to opaque, and is no
// longer alive.
struct BlendSamples : PerThread<BlendSamples> {
  Index n_rays, n_alive, n_samples;
  float* sums;
  const Index* alive;
  bool* stays_alive;
  const float *lengths, *distances, *densities;
  Matrix colours;
  float min_light, min_depth;  // the second is optical, and of one sample
  int n_each;

  template <class Arguments>
  void describe(Arguments& a) {
    a.update("sums", sums, Index(5), n_rays);
    a.input("alive", alive, n_alive);
    a.update("stays_alive", stays_alive, n_alive);
    a.input("lengths", lengths, n_samples);
    a.input("distances", distances, n_samples);
    a.input("densities", densities, n_samples);
    a.input("colours", colours, n_samples, Index(3));
    a.scalar("min_light", min_light);
    a.scalar("min_depth", min_depth);
    n_each = n_alive ? int(n_samples / n_alive) : 0;
  }
  Index n_items() const { return n_alive; }
  Index item_cost() const { return 256 * Index(n_each + 1); }

  TDNN_DEVICE void compute(Index j) const {
    const Index ray = alive[j];
    if (ray < 0 || ray >= n_rays) return;
    float sum[5];
    TDNN_UNROLL
    for (int c = 0; c < 5; c++) sum[c] = sums[c * n_rays + ray];
    for (int k = 0; k < n_each && 1 - sum[4] >= min_light; k++) {
      const Index i = k * n_alive + j;
      if (lengths[i] == 0) break;
      const float depth = densities[i] * lengths[i];
      if (depth < min_depth) continue;
      const float weight = (1 - sum[4]) * Absorption::of_depth(depth).alpha;
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) sum[c] += weight * load(colours, i, c);
      if (sum[4] < 0.5f) sum[3] = distances[i];
      sum[4] += weight;
    }
    const bool is_opaque = 1 - sum[4] < min_light;
    const float scale = is_opaque ? 1 / sum[4] : 1;
    TDNN_UNROLL
    for (int c = 0; c < 5; c++) sums[c * n_rays + ray] = c == 3 ? sum[c] : sum[c] * scale;
    if (is_opaque) stays_alive[j] = false;
  }
};

}  // namespace tdnn::kernels
