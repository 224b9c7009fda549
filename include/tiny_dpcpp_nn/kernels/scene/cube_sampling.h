// Samples rays for training. The arrays may have a fixed capacity, so that the host need not wait.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"
#include "tiny_dpcpp_nn/kernels/scene/cube_ray.h"

namespace tdnn::kernels {

// Marks the steps that lie in set cells, and counts each word's marks.
struct MarkSamples : PerThread<MarkSamples> {
  CubeRays rays;
  Index nx, ny, nz;
  const bool* cells;
  int* marks;
  Index* counts;

  template <class Arguments>
  void describe(Arguments& a) {
    rays.describe(a);
    a.input("binaries", cells, nx, ny, nz);
    a.require(nx * ny * nz > 0 && nx * ny * nz < Index(1) << 31, "a grid has 1 to 2^31 cells");
    a.output(marks, rays.n_words, rays.n_rays);
    a.output(counts, rays.n_rays, rays.n_words);
  }
  Index n_items() const { return rays.n_rays * rays.n_words; }
  Index item_cost() const { return 8192; }

  static TDNN_DEVICE int cell(float position, int n) {
    return int(arch::min(arch::max(position * n, 0), n - 1));
  }

  // Neighbouring threads take the same word of neighbouring rays, which often meet the same cells.
  TDNN_DEVICE void compute(Index item) const {
    const unsigned word = unsigned(item) / unsigned(rays.n_rays);
    const Index ray = item - word * rays.n_rays;
    const CubeRay along = rays[ray];
    const int n = along.is_empty ? 0 : along.n_steps - 32 * int(word);
    unsigned bits = 0;
    int count = 0;
    TDNN_UNROLL
    for (int bit = 0; bit < 32; bit++) {
      const CubePoint p = along.at(32 * word + bit);
      const int index = (cell(p.x, nx) * int(ny) + cell(p.y, ny)) * int(nz) + cell(p.z, nz);
      const bool is_marked = (bit < n) & (cells[index] | along.is_sky(32 * word + bit));
      bits |= unsigned(is_marked) << bit;
      count += is_marked;
    }
    marks[item] = bits;
    counts[ray * rays.n_words + word] = count;
  }
};

// Writes the marked samples ray by ray. `ends` is the running sum of the words' counts. A ray that
// does not fit as a whole gets none.
struct PackMarked : PerSubGroup<PackMarked> {
  static constexpr int kPadding = 256;  // samples an item

  CubeRays rays;
  const int* marks;
  const Index* ends;
  Index capacity;
  SampleArrays samples;
  Index* packed_info;
  float* fractions;

  template <class Arguments>
  void describe(Arguments& a) {
    rays.describe(a);
    a.input("marks", marks, Index(rays.n_words), rays.n_rays);
    a.input("ends", ends, rays.n_rays * rays.n_words);
    a.scalar("capacity", capacity);
    a.require(capacity >= 0, "capacity must not be negative");
    samples.describe(a, capacity);
    a.output(packed_info, rays.n_rays, 2);
    a.output(fractions, capacity);
  }
  Index n_items() const { return rays.n_rays + (capacity + kPadding - 1) / kPadding; }
  Index item_cost() const { return 2048 * rays.n_words; }

  TDNN_DEVICE Index start(Index ray) const {
    const Index end_before = ray ? ends[ray * rays.n_words - 1] : 0;
    return clamp_index(end_before, 0, Index(1) << 31);
  }

  TDNN_DEVICE void compute(Index ray) const {
    if (ray >= rays.n_rays) return pad((ray - rays.n_rays) * kPadding);
    Index next = start(ray);
    if (arch::lane() == 0) {
      const Index end = start(ray + 1);
      packed_info[2 * ray] = next < capacity ? next : capacity;
      packed_info[2 * ray + 1] = end <= capacity ? end - next : 0;
    }
    const CubeRay along = rays[ray];
    for (int word = 0; word < rays.n_words; word++) {
      const unsigned bits = marks[word * rays.n_rays + ray];
      for (int first = 0; first < 32 && bits >> first; first += arch::kLanes) {
        const int bit = first + arch::lane(), step = 32 * word + bit;
        const bool is_marked = bits >> bit & 1;
        const unsigned votes = arch::ballot(is_marked);
        const Index i = next + arch::count_earlier_lanes(votes);
        next += arch::count_bits(votes);
        if (!is_marked || i >= capacity) continue;
        samples.write(i, ray, along, step);
        fractions[i] = along.fraction(step);
      }
    }
  }

  TDNN_DEVICE void pad(Index first) const {
    const Index n_samples = start(rays.n_rays), end = first + kPadding;
    for (Index i = (first > n_samples ? first : n_samples) + arch::lane(); i < end && i < capacity;
         i += arch::kLanes) {
      samples.pad(i, rays.n_rays ? rays.n_rays - 1 : 0);
      fractions[i] = 0;
    }
  }
};

// Keeps the marks of the samples that enough light reaches, and that stop enough of it.
struct KeepVisible : PerSubGroup<KeepVisible> {
  Index n_words, n_rays, n_samples;
  const int* marks;
  const Index* packed_info;
  const float *densities, *lengths;
  float max_depth, min_depth;  // optical: in front of a sample, and of the sample
  int* kept;
  Index* counts;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("marks", marks, n_words, n_rays);
    a.input("packed_info", packed_info, n_rays, Index(2));
    a.input("lengths", lengths, n_samples);
    a.input("densities", densities, n_samples);
    a.scalar("max_depth", max_depth);
    a.scalar("min_depth", min_depth);
    a.output(kept, n_words, n_rays);
    a.output(counts, n_rays, n_words);
  }
  Index n_items() const { return n_rays; }
  Index item_cost() const { return 512 * n_words; }

  TDNN_DEVICE void compute(Index ray) const {
    Index next = packed_info[2 * ray];
    const Index count = packed_info[2 * ray + 1];
    const Index end = next >= 0 && count >= 0 && count <= n_samples - next ? next + count : next;
    SumBefore depth;
    for (Index word = 0; word < n_words; word++) {
      const unsigned bits = depth.total < max_depth ? marks[word * n_rays + ray] : 0;
      unsigned keep = 0;
      int n_kept = 0;
      for (int first = 0; first < 32 && bits >> first; first += arch::kLanes) {
        const bool is_marked = bits >> (first + arch::lane()) & 1;
        const unsigned votes = arch::ballot(is_marked);
        const Index i = next + arch::count_earlier_lanes(votes);
        const float own = is_marked && next < end && i < end ? densities[i] * lengths[i] : -1;
        next += next < end ? arch::count_bits(votes) : 0;
        const bool is_dense = own >= min_depth;
        const bool is_lit = depth.next(is_dense ? own : 0) < max_depth;
        const unsigned visible = arch::ballot(is_dense && is_lit);
        keep |= visible << first;
        n_kept += arch::count_bits(visible);
      }
      if (arch::lane() == 0) {
        kept[word * n_rays + ray] = keep;
        counts[ray * n_words + word] = n_kept;
      }
    }
  }
};

// The gradient of the rays, from that of their samples' positions, which keep their distances.
struct RayGradients : PerSubGroup<RayGradients> {
  CubeRays rays;
  const float* distances;
  Packing packing;
  Matrix d_positions;
  float* d_rays;

  template <class Arguments>
  void describe(Arguments& a) {
    rays.describe(a);
    a.input("distances", distances, packing.n_samples);
    packing.describe_packed(a);
    a.require(packing.n_rays == rays.n_rays, "packed_info must have a row for each ray");
    a.input("d_positions", d_positions, packing.n_samples, 3);
    a.output(d_rays, rays.n_rays, 6);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return packing.ray_cost(256); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = packing.span(ray);
    const CubeRay along = rays[ray];
    float sums[6] = {};
    for (Index i = span.begin + arch::lane(); i < span.end; i += arch::kLanes) {
      const float t = distances[i];
      float p[3], d_position[3], d_scale = 0;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        p[a] = along.o[a] + t * along.d[a];
        d_position[a] = load(d_positions, i, a);
        d_scale += d_position[a] * p[a];
      }
      // The largest coordinate also moves the point through the scale.
      const float norm = CubeRay::norm(p[0], p[1], p[2]), inverse = 1 / norm;
      const float d_norm =
          along.is_contracted ? d_scale * (inverse - 1) * inverse * inverse / 2 : 0;
      TDNN_UNROLL
      for (int a = 0; a < 3; a++) {
        const float through_norm = p[a] == norm ? d_norm : p[a] == -norm ? -d_norm : 0;
        const float d_point = d_position[a] * along.scale(inverse) + through_norm;
        sums[a] += d_point;
        sums[3 + a] += t * d_point;
      }
    }
    TDNN_UNROLL
    for (int c = 0; c < 6; c++) {
      const float sum = arch::sum_lanes(sums[c]) + span.taint;
      if (arch::lane() == 0) d_rays[6 * ray + c] = sum;
    }
  }
};

}  // namespace tdnn::kernels
