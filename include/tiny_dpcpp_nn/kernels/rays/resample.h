// Searches sorted values along rays, and draws samples by inverting a piecewise linear CDF.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/philox.h"

namespace tdnn::kernels {

// A row for each ray, or one row that packed_info divides.
struct ValuesAlongRays {
  const float* values;
  Index n_rows, n_columns;
  Packing rays;

  template <class Arguments>
  void describe(Arguments& a, const char* name) {
    a.input(name, values, n_rows, n_columns);
    rays.n_samples = n_rows * n_columns;
    rays.n_rays = n_rows;
    a.optional("packed_info", rays.packed_info, rays.n_rays, 2);
    rays.measure_rows();
  }
};

// The keys of a span on either side of a value, or the nearest two.
struct Neighbours {
  Index left, right;

  TDNN_DEVICE Neighbours(const float* keys, Span span, float value) {
    const auto is_before = [value](float key) TDNN_INLINE { return key <= value; };
    right = span.begin + bisect(keys + span.begin, span.end - span.begin, is_before);
    if (right == span.end && right > span.begin) right--;
    left = right > span.begin ? right - 1 : right;
  }
};

// Indices count along the row if the keys are rows. Those of a tainted ray lie past all the keys.
struct SearchSorted : PerSubGroup<SearchSorted> {
  ValuesAlongRays keys, queries;
  Index *lefts, *rights;

  template <class Arguments>
  void describe(Arguments& a) {
    keys.describe(a, "sorted_sequence");
    queries.describe(a, "values");
    a.require(queries.rays.n_rays <= keys.rays.n_rays, "each ray with values must have keys");
    a.zero_outputs(queries.rays.may_have_gaps());
    a.output(lefts, queries.n_rows, queries.n_columns);
    a.output(rights, queries.n_rows, queries.n_columns);
  }
  Index n_items() const { return queries.rays.n_rays; }
  Index item_cost() const { return queries.rays.ray_cost(512); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span among = keys.rays.span(ray), span = queries.rays.span(ray);
    const Index origin = keys.rays.packed_info ? 0 : among.begin;
    const bool is_sound = among.taint + span.taint == 0;
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      const Neighbours found(keys.values, among, queries.values[i]);
      lefts[i] = is_sound ? found.left - origin : keys.rays.n_samples;
      rights[i] = is_sound ? found.right - origin : keys.rays.n_samples;
    }
  }
};

struct Distributions {
  ValuesAlongRays edges;
  const float* cdfs;
  // Of each ray's samples within their strata. If absent, they are drawn here from a generator's
  // seed and position, or are one half if that position is negative.
  const float* offsets;
  Index seed, position;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    edges.describe(a, "the intervals");
    a.input("cdfs", cdfs, edges.n_rows, edges.n_columns);
    a.optional("offsets", offsets, Index(edges.rays.n_rays));
    a.scalar("seed", seed);
    a.scalar("position", position);
  }

  TDNN_DEVICE float invert(Span span, float part) const {
    const float u = cdfs[span.begin] + part * (cdfs[span.end - 1] - cdfs[span.begin]);
    const Neighbours at(cdfs, span, u);
    const float rise = cdfs[at.right] - cdfs[at.left], from = edges.values[at.left];
    return from + (edges.values[at.right] - from) * (rise > 0 ? (u - cdfs[at.left]) / rise : 0.5f);
  }

  // Writes n samples, and the n + 1 edges round them. A ray with no edges gets zeros.
  TDNN_DEVICE void draw(Index ray, int n, float* new_edges, float* samples) const {
    const Span span = edges.rays.span(ray);
    const bool is_empty = span.begin == span.end || span.taint != 0;
    const float near = is_empty ? span.taint : edges.values[span.begin];
    const float far = is_empty ? span.taint : edges.values[span.end - 1];
    const float offset = offsets ? offsets[ray] : position < 0 ? 0.5f : philox(seed, position, ray);
    float carried = 0;
    for (Index first = 0; first < n; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const float t = is_empty ? span.taint : invert(span, (int(i) + offset) / n);
      const float before = arch::from_earlier_lane(t, 1, carried), half = (t - before) / 2;
      carried = arch::from_last_lane(t);
      if (i >= n) continue;
      samples[i] = t;
      if (n == 1) new_edges[0] = near, new_edges[1] = far;
      if (i == 0) continue;
      new_edges[i] = before + half;
      if (i == 1) new_edges[0] = arch::max(before - half, near);
      if (i == n - 1) new_edges[n] = arch::min(t + half, far);
    }
  }
};

// As many samples for every ray, in rows.
struct Resample : PerSubGroup<Resample>, Distributions {
  int n;
  float *new_edges, *samples;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.scalar("the number of intervals", n);
    a.require(n > 0, "the number of intervals must be at least 1");
    a.output(new_edges, n_items(), Index(n) + 1);
    a.output(samples, n_items(), n);
  }
  Index n_items() const { return edges.rays.n_rays; }
  Index item_cost() const { return Index(n) * 1024; }

  TDNN_DEVICE void compute(Index ray) const {
    draw(ray, n, new_edges + ray * (Index(n) + 1), samples + ray * n);
  }
};

// A count for each ray. The caller says where each ray's samples and edges go.
struct ResamplePacked : PerSubGroup<ResamplePacked>, Distributions {
  Packing of_edges, of_samples;
  float *new_edges, *samples;

  template <class Arguments>
  void describe_result(Arguments& a, Packing& packing, float*& result) {
    a.scalar("the size of a result", packing.n_samples);
    packing.describe_packed(a);
    a.require(packing.n_rays == n_items(), "packed_info must have a row for each ray");
    a.output(result, packing.n_samples);
  }

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    describe_result(a, of_edges, new_edges);
    describe_result(a, of_samples, samples);
  }
  Index n_items() const { return edges.rays.n_rays; }
  Index item_cost() const { return of_samples.ray_cost(1024); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span to_edges = of_edges.span(ray), to_samples = of_samples.span(ray);
    const int n = clamp_index(to_samples.end - to_samples.begin, 0, 1 << 30);
    if (to_edges.end - to_edges.begin <= n) return;
    draw(ray, n, new_edges + to_edges.begin, samples + to_samples.begin);
  }
};

}  // namespace tdnn::kernels
