// Volume rendering: each sample's weight, and each ray's colour, opacity and depth.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/light.h"
#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

struct CompositeInputs {
  static constexpr int kMaxChannels = 4;
  static constexpr float kMinOpacity = 0x1p-23f;  // that divides an expected depth

  Matrix sigmas;  // or alphas
  const float *t_starts, *t_ends;
  Matrix rgbs, background;
  Packing rays;
  bool is_density, expected_depths;
  Index n_channels, n_backgrounds;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("sigmas or alphas", sigmas, rays.n_samples);
    a.optional("t_starts", t_starts, rays.n_samples);
    a.optional("t_ends", t_ends, rays.n_samples);
    a.optional("rgbs", rgbs, rays.n_samples, n_channels);
    a.optional("the background", background, n_backgrounds, Index(n_channels));
    a.scalar("is_density", is_density);
    a.scalar("expected_depths", expected_depths);
    rays.describe(a);
    a.require(!t_starts == !t_ends && (t_starts || !is_density), "t_starts or t_ends is missing");
    a.require(n_channels <= kMaxChannels, "rgbs must have at most 4 channels");
    a.require(!background.data || n_backgrounds == rays.n_rays,
              "the background must have one colour, or one for each ray");
  }

  TDNN_DEVICE bool has_usual_inputs() const {
    return is_density && t_starts && n_channels == 3 && sigmas.dtype == DType::float32 &&
           rgbs.dtype == DType::float32;
  }

  // On a CPU, a call for weights alone gets its own copy of the loop, as the usual one does.
  TDNN_DEVICE bool has_no_colours() const {
    return arch::kLanes == 1 && n_channels == 0 && sigmas.dtype == DType::float32;
  }

  struct Sample : Absorption {
    float sigma = 0, length = 0, middle = 0;
  };

  // A sample of no length is empty, even if its density is infinite.
  static TDNN_DEVICE float density_within(float length, float sigma) {
    return length == 0 && sigma > 3.4028235e38f ? 0 : sigma;
  }

  TDNN_DEVICE Sample sample(Index i, float sigma, AbsorptionRun& run) const {
    const float start = t_starts ? t_starts[i] : 0, end = t_starts ? t_ends[i] : 0;
    const float length = end - start;
    if (is_density) sigma = density_within(length, sigma);
    if constexpr (arch::kLanes == 1) {
      const auto depth = [&](Index j) TDNN_INLINE {
        const float own_length = t_ends[j] - t_starts[j];
        return density_within(own_length, load(sigmas, j)) * own_length;
      };
      if (is_density) return {run.at(i, depth), sigma, length, (start + end) / 2};
    }
    return {is_density ? Absorption::of_depth(sigma * length) : Absorption::of_alpha(sigma), sigma,
            length, (start + end) / 2};
  }
};

struct Composite : PerSubGroup<Composite>, CompositeInputs {
  float *colours, *opacities, *depths, *weights, *trans, *alphas;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.output(colours, rays.n_rays, n_channels);
    a.output(opacities, rays.n_rays, 1);
    a.output(depths, rays.n_rays, 1);
    a.zero_outputs(rays.may_have_gaps());
    a.output(weights, rays.n_samples);
    a.output(trans, rays.n_samples);
    a.output(alphas, rays.n_samples);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(512); }
  TDNN_DEVICE bool is_usual() const { return has_usual_inputs(); }

  TDNN_DEVICE void compute(Index ray) const { has_no_colours() ? render(ray) : render(ray); }

  TDNN_DEVICE void render(Index ray) const {
    const Span span = rays.span(ray);
    Light light{{1 + span.taint}};
    AbsorptionRun run(span);
    float colour[kMaxChannels] = {}, opacity = span.taint, depth = span.taint;
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      Sample s;
      float rgb[kMaxChannels] = {};
      if (i < span.end) {
        const float sigma = load(sigmas, i);
        TDNN_UNROLL
        for (int c = 0; c < kMaxChannels; c++) rgb[c] = c < n_channels ? load(rgbs, i, c) : 0;
        s = sample(i, sigma + span.taint, run);
      }
      const float arriving = light.reaching(s), weight = arriving * s.alpha;
      if (i >= span.end) continue;
      weights[i] = weight;
      trans[i] = arriving;
      alphas[i] = s.alpha;
      opacity += weight;
      depth += weight * s.middle;
      TDNN_UNROLL
      for (int c = 0; c < kMaxChannels; c++) colour[c] += weight * rgb[c];
    }

    opacity = arch::sum_lanes(opacity);
    depth = arch::sum_lanes(depth);
    TDNN_UNROLL
    for (int c = 0; c < kMaxChannels; c++) {
      if (c >= n_channels) break;
      const float sum = arch::sum_lanes(colour[c]);
      if (arch::lane() > 0) continue;
      colours[ray * n_channels + c] = sum + (1 - opacity) * load_or_zero(background, ray, c);
    }
    if (arch::lane() > 0) return;
    opacities[ray] = opacity;
    depths[ray] = expected_depths ? depth / arch::max(opacity, kMinOpacity) : depth;
  }
};

struct CompositeBackward : PerSubGroup<CompositeBackward>, CompositeInputs {
  const float* trans;
  Matrix d_colours, d_opacities, d_depths, d_weights, d_trans, d_alphas;
  Matrix d_sigmas, d_rgbs;
  float *d_starts, *d_ends, *d_background;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    const Index n_rays = rays.n_rays, n_samples = rays.n_samples;
    a.input("trans", trans, n_samples);
    a.optional("d_colours", d_colours, n_rays, Index(n_channels));
    a.optional("d_opacities", d_opacities, n_rays, 1);
    a.optional("d_depths", d_depths, n_rays, 1);
    a.optional("d_weights", d_weights, n_samples);
    a.optional("d_trans", d_trans, n_samples);
    a.optional("d_alphas", d_alphas, n_samples);
    int wanted;
    a.scalar("wanted", wanted);
    d_sigmas.dtype = sigmas.dtype;
    d_rgbs.dtype = rgbs.dtype;
    a.zero_outputs(rays.may_have_gaps());
    a.output_if(wanted & 1, d_sigmas, n_samples);
    a.output_if(wanted & 2, d_starts, n_samples);
    a.output_if(wanted & 4, d_ends, n_samples);
    a.output_if(wanted & 8, d_rgbs, n_samples, n_channels);
    a.zero_outputs(false);
    a.output_if(wanted & 16, d_background, n_rays, n_channels);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(512); }
  TDNN_DEVICE bool has_usual_gradients() const {
    return d_sigmas.dtype == DType::float32 && !d_trans.data && !d_alphas.data && !d_starts &&
           !d_ends;
  }
  TDNN_DEVICE bool is_usual() const {
    return has_usual_inputs() && has_usual_gradients() && d_rgbs.dtype == DType::float32;
  }

  // A ray's opacity and its sum of weighted midpoints. They are found again, so that the caller
  // may change the forward results in place.
  TDNN_DEVICE Vec<float, 2> totals(Span span) const {
    float opacity = 0, depth = 0;
    AbsorptionRun run(span);
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      const Sample s = sample(i, load(sigmas, i), run);
      opacity += trans[i] * s.alpha;
      depth += trans[i] * s.alpha * s.middle;
    }
    return {{arch::sum_lanes(opacity), arch::sum_lanes(depth)}};
  }

  TDNN_DEVICE void compute(Index ray) const {
    has_no_colours() && has_usual_gradients() ? differentiate(ray) : differentiate(ray);
  }

  TDNN_DEVICE void differentiate(Index ray) const {
    const Span span = rays.span(ray);
    float d_opacity = load_or_zero(d_opacities, ray), d_depth = load_or_zero(d_depths, ray);
    float opacity = 0, d_colour[kMaxChannels] = {};
    if (d_background || (expected_depths && d_depths.data)) {
      const auto sums = totals(span);
      opacity = sums[0];
      if (expected_depths) d_depth /= arch::max(opacity, kMinOpacity);
      if (expected_depths && opacity >= kMinOpacity) d_opacity -= d_depth * sums[1] / opacity;
    }
    TDNN_UNROLL
    for (int c = 0; c < kMaxChannels; c++) {
      if (c >= n_channels) break;
      d_colour[c] = load_or_zero(d_colours, ray, c);
      d_opacity -= d_colour[c] * load_or_zero(background, ray, c);
      if (d_background && arch::lane() == 0) {
        d_background[ray * n_channels + c] = d_colour[c] * (1 - opacity);
      }
    }

    // From the ray's end, `behind` carries the gradient of the light that leaves each sample.
    ChainBefore behind;
    AbsorptionRun run(span);
    for (Index last = span.end - 1; last >= span.begin; last -= arch::kLanes) {
      const Index i = last - arch::lane();
      Sample s;
      float arriving = 0, d_weight = 0, d_arriving = 0;
      if (i >= span.begin) {
        const float sigma = load(sigmas, i);
        float rgb[kMaxChannels];
        TDNN_UNROLL
        for (int c = 0; c < kMaxChannels; c++) rgb[c] = c < n_channels ? load(rgbs, i, c) : 0;
        arriving = trans[i];
        s = sample(i, sigma, run);
        d_weight = load_or_zero(d_weights, i) + d_opacity + d_depth * s.middle;
        TDNN_UNROLL
        for (int c = 0; c < kMaxChannels; c++) d_weight += d_colour[c] * rgb[c];
        d_arriving = d_weight * s.alpha + load_or_zero(d_trans, i);
      }
      const float d_leaving = behind.next(s.passed, d_arriving);
      if (i < span.begin) continue;

      const float weight = arriving * s.alpha;
      const float d_alpha = arriving * (d_weight - d_leaving) + load_or_zero(d_alphas, i);
      const float d_exponent = is_density ? d_alpha * s.passed : 0;
      const float d_length = d_exponent == 0 ? 0 : d_exponent * s.sigma;  // sigma may be infinite
      if (d_sigmas.data) store(d_sigmas, i, 0, is_density ? d_exponent * s.length : d_alpha);
      if (d_starts) d_starts[i] = d_depth * weight / 2 - d_length;
      if (d_ends) d_ends[i] = d_depth * weight / 2 + d_length;
      TDNN_UNROLL
      for (int c = 0; c < kMaxChannels; c++) {
        if (d_rgbs.data && c < n_channels) store(d_rgbs, i, c, d_colour[c] * weight);
      }
    }
  }
};

}  // namespace tdnn::kernels
