// Sampling into arrays whose size is chosen beforehand, so that the host need not wait for a count.
#pragma once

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
struct PackMarked : PerThread<PackMarked> {
  static constexpr int kPadding = 8;  // samples an item

  Courses courses;
  const int *marks, *ends;
  Index capacity;
  SampleArrays samples;
  Index* packed_info;

  template <class Arguments>
  void describe(Arguments& a) {
    courses.describe(a);
    a.input("marks", marks, Index(courses.n_words), courses.n_rays);
    a.input("ends", ends, n_words());
    a.scalar("capacity", capacity);
    a.require(capacity >= 0, "capacity must not be negative");
    samples.describe(a, capacity);
    a.output(packed_info, courses.n_rays, 2);
  }
  Index n_items() const { return n_words() + (capacity + kPadding - 1) / kPadding; }
  Index item_cost() const { return 2048; }

  Index n_words() const { return courses.n_rays * courses.n_words; }
  TDNN_DEVICE Index start(Index word) const {
    return word && ends[word - 1] > 0 ? ends[word - 1] : 0;
  }

  TDNN_DEVICE void compute(Index item) const {
    const Index n_words = courses.n_rays * courses.n_words;
    if (item >= n_words) return pad((item - n_words) * kPadding, start(n_words));
    const Index ray = unsigned(item) / unsigned(courses.n_words);
    const int word = int(item - ray * courses.n_words);
    Index i = start(item);
    if (word == 0) {
      const Index end = start(item + courses.n_words);
      packed_info[2 * ray] = i < capacity ? i : capacity;
      packed_info[2 * ray + 1] = end <= capacity ? end - i : 0;
    }
    unsigned bits = marks[word * courses.n_rays + ray];
    if (!bits) return;
    const Course course = courses[ray];
    for (; bits && i < capacity; i++) samples.write(i, ray, course, 32 * word + take_mark(bits));
  }

  TDNN_DEVICE void pad(Index first, Index n_samples) const {
    const Index last_ray = courses.n_rays ? courses.n_rays - 1 : 0;
    for (Index i = first; i < first + kPadding && i < capacity; i++) {
      if (i >= n_samples) samples.pad(i, last_ray);
    }
  }
};

// Keeps the marks of the samples that enough light reaches, and that stop enough of it.
struct KeepVisible : PerThread<KeepVisible> {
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
    Index i = packed_info[2 * ray];
    const Index count = packed_info[2 * ray + 1];
    const Index end = i >= 0 && count >= 0 && count <= n_samples - i ? i + count : i;
    float depth = 0;
    for (Index word = 0; word < n_words; word++) {
      unsigned bits = marks[word * n_rays + ray], keep = 0;
      int n_kept = 0;
      for (; bits && i < end && depth < max_depth; i++) {
        const float own = densities[i] * lengths[i];
        const bool is_kept = own >= min_depth;
        keep |= unsigned(is_kept) << take_mark(bits);
        n_kept += is_kept;
        depth += is_kept ? own : 0;
      }
      kept[word * n_rays + ray] = keep;
      counts[ray * n_words + word] = n_kept;
    }
  }
};

}  // namespace tdnn::kernels
