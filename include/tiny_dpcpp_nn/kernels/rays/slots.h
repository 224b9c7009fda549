// The arrays that marching and pruning write their samples to, and the record of an overflow.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

// There may be more slots than samples. The spare ones are spread evenly, each as a copy with no
// length of the midpoint before it. At the end, they would make one very long ray, whose points all
// added their gradients to one cell. With too few slots, the last rays get no samples.
struct SampleSlots {
  Index n_rays, n_slots;
  const Index* totals;  // the running sum of the rays' counts
  Index *ray_indices, *packed_info;
  float *t_starts, *t_ends;

  template <class Arguments>
  void describe(Arguments& a, Index rays, Index n_totals) {
    n_rays = rays;
    a.input("totals", totals, Index(n_totals));
    a.scalar("the number of samples", n_slots);
    a.output(ray_indices, n_slots);
    a.output(t_starts, n_slots);
    a.output(t_ends, n_slots);
    a.output(packed_info, n_rays, 2);
  }

  // One ray's samples, by their numbers among those of all the rays that fit.
  struct Share {
    Index ray, first, n_fitting;
    int count;
    unsigned long long spacing;  // slots a sample, times 2^32
  };

  TDNN_DEVICE Index slot(const Share& share, Index number) const {
    if (share.n_fitting == n_slots) return number;
    if (number >= share.n_fitting) return n_slots;
    return clamp_index(number * share.spacing >> 32, 0, n_slots);
  }

  // All the ray's lanes call this first.
  TDNN_DEVICE Share open(Index ray) const {
    Index n_fitting = totals[n_rays - 1];
    if (n_fitting > n_slots) {
      const Index n = bisect(totals, n_rays, [&](Index x) TDNN_INLINE { return x <= n_slots; });
      n_fitting = n ? totals[n - 1] : 0;
    }
    n_fitting = clamp_index(n_fitting, 0, n_slots);
    const Index first = clamp_index(ray ? totals[ray - 1] : 0, 0, n_fitting);
    const int count = clamp_index(clamp_index(totals[ray], first, n_fitting) - first, 0, 1 << 30);
    Share share{ray, first, n_fitting, count, 0};
    if (n_fitting > 0 && n_fitting < n_slots) share.spacing = (n_slots * 1ull << 32) / n_fitting;
    Index begin = slot(share, first), end = slot(share, first + count);
    if (n_fitting == 0) {  // With no sample to copy, the rays share the slots at their origins.
      const Index each = (n_slots + n_rays - 1) / n_rays;
      begin = clamp_index(ray * each, 0, n_slots);
      end = clamp_index(begin + each, 0, n_slots);
      for (Index i = begin + arch::lane(); i < end; i += arch::kLanes) fill(i, ray, 0, 0);
    }
    if (arch::lane() == 0) {
      packed_info[2 * ray] = begin;
      packed_info[2 * ray + 1] = end - begin;
    }
    return share;
  }

  // `number` counts within the ray, and is below the share's count.
  TDNN_DEVICE void write(const Share& share, int number, float start, float end) const {
    const Index own = share.first + number;
    if (share.n_fitting == n_slots) return fill(own, share.ray, start, end);
    const Index first = slot(share, own), next = slot(share, own + 1);
    const float middle = (start + end) / 2;
    TDNN_NO_UNROLL
    for (Index i = first; i < next; i++) {
      fill(i, share.ray, i == first ? start : middle, i == first ? end : middle);
    }
  }

  TDNN_DEVICE void fill(Index i, Index ray, float start, float end) const {
    ray_indices[i] = ray;
    t_starts[i] = start;
    t_ends[i] = end;
  }
};

// If the last of `totals` is over the capacity, `record` counts one more overflow, and keeps those
// two numbers for the host to read later.
struct NoteOverflow : PerThread<NoteOverflow> {
  Index n_totals, capacity;
  const Index* totals;
  Index* record;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("totals", totals, n_totals);
    a.scalar("capacity", capacity);
    a.update("record", record, 3);
  }
  Index n_items() const { return n_totals > 0; }

  TDNN_DEVICE void compute(Index) const {
    if (totals[n_totals - 1] <= capacity) return;
    record[0]++;
    record[1] = totals[n_totals - 1];
    record[2] = capacity;
  }
};

}  // namespace tdnn::kernels
