// Drops the marched samples that cannot be seen. One pass finds and counts each ray's visible
// samples, and a second copies them.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/light.h"
#include "tiny_dpcpp_nn/kernels/rays/slots.h"

namespace tdnn::kernels {

// Every sample belongs to a ray.
struct MarchedSamples {
  Packing rays;
  const float *t_starts, *t_ends;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("t_starts", t_starts, rays.n_samples);
    a.input("t_ends", t_ends, rays.n_samples);
    rays.describe_packed(a);
  }
};

struct CountVisible : PerSubGroup<CountVisible>, MarchedSamples {
  Matrix sigmas;  // or alphas
  bool is_density;
  float min_light, min_alpha;
  const float* cap;  // of min_alpha, if given
  bool* is_visible;
  Index* counts;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("sigmas or alphas", sigmas, rays.n_samples);
    a.scalar("is_density", is_density);
    a.scalar("early_stop_eps", min_light);
    a.scalar("alpha_thre", min_alpha);
    a.optional("the cap of alpha_thre", cap);
    a.output(is_visible, rays.n_samples);
    a.output(counts, rays.n_rays);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(256); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    const float threshold = cap ? arch::min(*cap, min_alpha) : min_alpha;
    Light light;
    int count = 0;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const float length = i < span.end ? t_ends[i] - t_starts[i] : 0;
      Absorption sample;  // A spare one has no length, and stops no light.
      if (length > 0) {
        const float sigma = load(sigmas, i);
        sample = is_density ? Absorption::of_depth(sigma * length) : Absorption::of_alpha(sigma);
      }
      const bool is_lit = light.reaching(sample) >= min_light;
      const bool is_kept = length > 0 && is_lit && (threshold <= 0 || sample.alpha >= threshold);
      if (i < span.end) is_visible[i] = is_kept;
      count += is_kept;
    }
    count = arch::sum_lanes(count);
    if (arch::lane() == 0) counts[ray] = count;
  }
};

struct CopyVisible : PerSubGroup<CopyVisible>, MarchedSamples {
  const bool* is_visible;
  SampleSlots slots;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("is_visible", is_visible, rays.n_samples);
    slots.describe(a, rays.n_rays, rays.n_rays);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(128); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    const SampleSlots::Share share = slots.open(ray);
    SampleCounter counter{share.count};
    for (Index first = span.begin; first < span.end && !counter.is_full(); first += arch::kLanes) {
      const Index i = first + arch::lane();
      const int number = counter.take(i < span.end && is_visible[i]);
      if (number >= 0) slots.write(share, number, t_starts[i], t_ends[i]);
    }
  }
};

}  // namespace tdnn::kernels
