// What both kinds of backward kernel share: one tile of a call, and the loop over the tiles.
#pragma once

#include "cpu/simd/network_forward.h"

namespace tdnn::cpu::TDNN_ISA {

class TileOfCall {
 public:
  TileOfCall(const NetworkJob& job, const NetworkBackward& call, const BackwardScratch& scratch,
             PrefetchList& prefetches, Index row, int n_rows)
      : job_(job),
        call_(call),
        s_(scratch),
        prefetches_(prefetches),
        row_(row),
        n_rows_(n_rows),
        last_(job.n_layers - 1) {}

 protected:
  int n_outputs(int i) const { return job_.layers[i].n_outputs; }
  Lines lines(float* tile) const { return {tile, job_.pitch}; }

  // Multiplies a line for each output of layer i, element by element.
  void scale(float* tile, const float* factors, int i) const {
    for_each_vector(n_outputs(i), n_rows_, job_.pitch,
                    [&](Index at) { store(tile + at, load(tile + at) * load(factors + at)); });
  }

  const NetworkJob& job_;
  const NetworkBackward& call_;
  const BackwardScratch& s_;
  PrefetchList& prefetches_;
  const Index row_;
  const int n_rows_;
  const int last_;
};

template <class Tile>
void network_backward(const NetworkJob& job, const NetworkBackward& call, Rows rows,
                      const BackwardScratch& scratch) {
  for_each_input_tile(job, call.x, rows, [&](Index row, int n_rows, PrefetchList& prefetches) {
    const int n_inputs = n_inputs_of(job), n_outputs = n_outputs_of(job);
    const Rows own{row, row + n_rows};
    plan_prefetch(prefetches, call.v, {own.end, min(own.end + n_rows, rows.end)}, n_inputs);
    plan_prefetch(prefetches, call.dx, own, n_inputs);
    plan_prefetch(prefetches, call.dv, own, n_inputs);
    plan_prefetch(prefetches, call.ddy, own, n_outputs);
    plan_prefetch(prefetches, call.dy_first_order, own, n_outputs);
    plan_prefetch(prefetches, call.dy, own, n_outputs);
    Tile(job, call, scratch, prefetches, row, n_rows).run();
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
