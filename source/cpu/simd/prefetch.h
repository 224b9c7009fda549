// Fetches the next tile's memory a little at a time, while this tile's products keep the core busy.
#pragma once

#include "cpu/simd/tile.h"

namespace tdnn::cpu::TDNN_ISA {

// Lists `n_runs` runs of `length` bytes, `stride` apart. A full list takes no more.
inline void plan_prefetch(PrefetchList& list, const void* start, Index length, int n_runs = 1,
                          Index stride = 0) {
  if (stride == length) length *= n_runs, n_runs = 1;
  if (length <= 0 || list.n_regions == PrefetchList::kCapacity) return;
  list.regions[list.n_regions++] = {static_cast<const char*>(start), stride, length, 0, n_runs};
}

// Lists some rows of a matrix, if it is present.
inline void plan_prefetch(PrefetchList& list, const Matrix& matrix, Rows rows, int n_columns) {
  if (!matrix.data || rows.begin >= rows.end) return;
  const Index size = element_bytes(matrix), stride = matrix.stride * size;
  plan_prefetch(list, static_cast<const char*>(matrix.data) + rows.begin * stride, n_columns * size,
                int(rows.end - rows.begin), stride);
}

// Fetches the next `n_lines` cache lines of a list that is not empty.
inline __attribute__((noinline)) void prefetch_lines(PrefetchList& list, int n_lines) {
  constexpr int kLineBytes = kLineFloats * sizeof(float);
  PrefetchList::Region& r = list.regions[list.n_regions - 1];
  for (Index budget = n_lines * kLineBytes; budget > 0;) {
    Index at = r.n_fetched;
    for (const Index end = min(r.length, at + budget); at < end; at += kLineBytes)
      prefetch(r.run + at);
    budget -= at - r.n_fetched;
    r.n_fetched = at;
    if (at < r.length) return;
    if (--r.n_runs == 0) {
      --list.n_regions;
      return;
    }
    r.run += r.stride;
    r.n_fetched = 0;
  }
}

TDNN_INLINE void prefetch_some(PrefetchList& list, int n_lines = 16) {
  if (list.n_regions) prefetch_lines(list, n_lines);
}

}  // namespace tdnn::cpu::TDNN_ISA
