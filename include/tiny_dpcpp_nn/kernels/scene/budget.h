// Sampling into arrays whose size is chosen beforehand, so that the host need not wait for a count.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/scene/course.h"

namespace tdnn::kernels {

// Marks the steps that lie in set cells, and counts each word's marks.
struct MarkSamples : PerThread<MarkSamples> {
  Courses courses;
  Index nx, ny, nz;
  const bool* cells;
  int *marks, *counts;

  template <class Arguments>
  void describe(Arguments& a) {
    courses.describe(a);
    a.input("binaries", cells, nx, ny, nz);
    a.require(nx * ny * nz > 0 && nx * ny * nz < Index(1) << 31, "a grid has 1 to 2^31 cells");
    a.output(marks, courses.n_words, courses.n_rays);
    a.output(counts, courses.n_rays, courses.n_words);
  }
  Index n_items() const { return courses.n_rays * courses.n_words; }
  Index item_cost() const { return 8192; }

  static TDNN_DEVICE int cell(float position, int n) {
    return int(arch::min(arch::max(position * n, 0), n - 1));
  }

  // Neighbouring threads take the same word of neighbouring rays, which often meet the same cells.
  TDNN_DEVICE void compute(Index item) const {
    const unsigned word = unsigned(item) / unsigned(courses.n_rays);
    const Index ray = item - word * courses.n_rays;
    const Course course = courses[ray];
    const int n = course.is_empty ? 0 : course.n_steps - 32 * int(word);
    unsigned bits = 0;
    int count = 0;
    TDNN_UNROLL
    for (int bit = 0; bit < 32; bit++) {
      const Waypoint p = course.at(32 * word + bit);
      const int index = (cell(p.x, nx) * int(ny) + cell(p.y, ny)) * int(nz) + cell(p.z, nz);
      const bool is_marked = (bit < n) & (cells[index] | course.is_sky(32 * word + bit));
      bits |= unsigned(is_marked) << bit;
      count += is_marked;
    }
    marks[item] = bits;
    counts[ray * courses.n_words + word] = count;
  }
};

// Writes the marked samples ray by ray. `ends` is the running sum of the words' counts. A ray that
// does not fit as a whole gets none.
struct PackMarked : PerSubGroup<PackMarked> {
  static constexpr int kPadding = 256;  // samples an item

  Courses courses;
  const int *marks, *ends;
  Index capacity;
  SampleArrays samples;
  Index* packed_info;
  float* fractions;

  template <class Arguments>
  void describe(Arguments& a) {
    courses.describe(a);
    a.input("marks", marks, Index(courses.n_words), courses.n_rays);
    a.input("ends", ends, courses.n_rays * courses.n_words);
    a.scalar("capacity", capacity);
    a.require(capacity >= 0, "capacity must not be negative");
    samples.describe(a, capacity);
    a.output(packed_info, courses.n_rays, 2);
    a.output(fractions, capacity);
  }
  Index n_items() const { return courses.n_rays + (capacity + kPadding - 1) / kPadding; }
  Index item_cost() const { return 2048 * courses.n_words; }

  TDNN_DEVICE Index start(Index ray) const {
    const int end_before = ray ? ends[ray * courses.n_words - 1] : 0;
    return end_before > 0 ? end_before : 0;
  }

  TDNN_DEVICE void compute(Index ray) const {
    if (ray >= courses.n_rays) return pad((ray - courses.n_rays) * kPadding);
    Index next = start(ray);
    if (arch::lane() == 0) {
      const Index end = start(ray + 1);
      packed_info[2 * ray] = next < capacity ? next : capacity;
      packed_info[2 * ray + 1] = end <= capacity ? end - next : 0;
    }
    const Course course = courses[ray];
    for (int word = 0; word < courses.n_words; word++) {
      const unsigned bits = marks[word * courses.n_rays + ray];
      for (int first = 0; first < 32 && bits >> first; first += arch::kLanes) {
        const int bit = first + arch::lane(), step = 32 * word + bit;
        const bool is_marked = bits >> bit & 1;
        const unsigned votes = arch::ballot(is_marked);
        const Index i = next + arch::count_earlier_lanes(votes);
        next += arch::count_bits(votes);
        if (!is_marked || i >= capacity) continue;
        samples.write(i, ray, course, step);
        fractions[i] = course.fraction(step);
      }
    }
  }

  TDNN_DEVICE void pad(Index first) const {
    const Index n_samples = start(courses.n_rays), end = first + kPadding;
    for (Index i = (first > n_samples ? first : n_samples) + arch::lane(); i < end && i < capacity;
         i += arch::kLanes) {
      samples.pad(i, courses.n_rays ? courses.n_rays - 1 : 0);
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
  int *kept, *counts;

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

}  // namespace tdnn::kernels
