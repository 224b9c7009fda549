// Draws samples along rays by inverting a piecewise linear CDF.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

struct Resample : PerSubGroup<Resample> {
  const float *edges, *cdfs;  // a row for each ray, or one row that packed_info divides
  Index n_rows, n_columns;
  Packing rays;
  const float* offsets;  // of each ray's samples within their strata; if absent, one half
  int n_drawn;
  float *new_edges, *samples;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("the intervals", edges, n_rows, n_columns);
    a.input("cdfs", cdfs, n_rows, n_columns);
    rays.n_samples = n_rows * n_columns;
    rays.n_rays = n_rows;
    rays.row_length = n_columns;
    a.optional("packed_info", rays.packed_info, rays.n_rays, 2);
    a.optional("offsets", offsets, Index(rays.n_rays));
    a.scalar("the number of intervals", n_drawn);
    a.require(n_drawn > 0, "the number of intervals must be at least 1");
    a.output(new_edges, rays.n_rays, Index(n_drawn) + 1);
    a.output(samples, rays.n_rays, n_drawn);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return Index(n_drawn) * 1024; }

  TDNN_DEVICE float invert(Span span, float part) const {
    const Index last = span.end - 1;
    const float u = cdfs[span.begin] + part * (cdfs[last] - cdfs[span.begin]);
    const Index after = span.begin + bisect(cdfs + span.begin, span.end - span.begin,
                                            [u](float cdf) TDNN_INLINE { return cdf <= u; });
    const Index right = after < last ? after : last, left = right > span.begin ? right - 1 : right;
    const float rise = cdfs[right] - cdfs[left];
    return edges[left] + (edges[right] - edges[left]) * (rise > 0 ? (u - cdfs[left]) / rise : 0.5f);
  }

  // A ray with no edges gets zeros.
  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    const bool is_empty = span.begin == span.end;
    const float near = is_empty ? 0 : edges[span.begin], far = is_empty ? 0 : edges[span.end - 1];
    const float offset = offsets ? offsets[ray] : 0.5f;
    float* out = new_edges + ray * (Index(n_drawn) + 1);
    float carried = 0;
    for (Index first = 0; first < n_drawn; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const float t = is_empty ? 0 : invert(span, (int(i) + offset) / n_drawn);
      const float before = arch::from_earlier_lane(t, 1, carried), half = (t - before) / 2;
      carried = arch::from_last_lane(t);
      if (i >= n_drawn) continue;
      samples[ray * n_drawn + i] = t;
      if (n_drawn == 1) out[0] = near, out[1] = far;
      if (i == 0) continue;
      out[i] = before + half;
      if (i == 1) out[0] = arch::max(before - half, near);
      if (i == n_drawn - 1) out[n_drawn] = arch::min(t + half, far);
    }
  }
};

}  // namespace tdnn::kernels
