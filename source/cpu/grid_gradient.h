// Shares the gradient of the grids' tables among threads, with no atomics.
//
// A level belongs to one thread. Where that leaves threads idle, each level is split: a small one
// by rows, each share with a buffer of its own; a large one by entries, each share reading all
// rows. The order of every sum is fixed, whichever thread runs a share.
#pragma once

#include "cpu/call.h"

namespace tdnn::cpu {

// What one level costs for one tile, in multiply-adds.
Index level_cost(const Part& grid);

class GridGradient {
 public:
  GridGradient(const Kernels& kernels, const EncodingJob& job, Index n_rows, int n_threads);

  Index buffer_floats() const { return buffer_floats_; }
  // Adds the terms of some rows. The first call overwrites `dparams` and `buffers`.
  void add(Lines sheet, Index n_rows, bool first, float* dparams, float* buffers) const;
  // Adds the buffers to `dparams`.
  void finish(float* dparams, float* buffers) const;

 private:
  struct Level {
    const Part* part;
    int index;
    Index first_param;
    Index n_params;
    Index first_buffer;  // -1 if the level is split by entries
  };

  bool splits_by_rows(Index n_params) const;
  Level find_level(Index i) const;

  const Kernels& kernels_;
  const EncodingJob& job_;
  Index n_rows_;
  int n_threads_;
  int n_workers_ = 1;
  int n_shares_ = 1;
  Index n_levels_ = 0;
  Index buffer_floats_ = 0;
};

}  // namespace tdnn::cpu
