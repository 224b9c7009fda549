// Fetches the next tile's memory a little at a time, while this tile's products keep the core busy.
#pragma once

#include "cpu/simd/tile.h"

namespace tdnn::cpu::TDNN_ISA {

class Lookahead {
 public:
  // `n_runs` runs of `length` floats, `stride` apart.
  void add(const float* start, Index stride, int n_runs, Index length) {
    if (stride == length) length *= n_runs, n_runs = 1;
    if (length > 0 && n_regions_ < kMaxRegions)
      regions_[n_regions_++] = {start, stride, length, 0, n_runs};
  }

  // The tile from `row` on, if the matrix is present and `rows` has that tile.
  void add(const Matrix& matrix, int n_columns, Index row, Rows rows) {
    if (!matrix.data || row >= rows.end) return;
    add(row_of(matrix, row), matrix.stride, rows_in_tile(row, rows.end), n_columns);
  }

  TDNN_INLINE bool done() const { return n_regions_ == 0; }

  // Fetches a few cache lines. Only valid unless done().
  __attribute__((noinline)) void step() {
    constexpr int kLinesPerStep = 16;
    Region& r = regions_[n_regions_ - 1];
    for (Index budget = kLinesPerStep * kLineFloats; budget > 0;) {
      const Index end = min(r.length, r.done + budget);
      for (; r.done < end; r.done += kLineFloats, budget -= kLineFloats) prefetch(r.run + r.done);
      if (r.done < r.length) return;
      if (--r.n_runs == 0) {
        --n_regions_;
        return;
      }
      r.run += r.stride;
      r.done = 0;
    }
  }

 private:
  struct Region {
    const float* run;
    Index stride, length, done;
    int n_runs;
  };

  static constexpr int kMaxRegions = 7;  // as many as a backward call has matrices
  Region regions_[kMaxRegions];
  int n_regions_ = 0;
};

}  // namespace tdnn::cpu::TDNN_ISA
