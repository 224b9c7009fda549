// What both kinds of backward kernel share: one tile of a call, and the walk over the tiles.
#pragma once

#include "cpu/simd/network_forward.h"

namespace tdnn::cpu::TDNN_ISA {

class TileOfCall {
 public:
  TileOfCall(const NetworkJob& job, const NetworkBackward& call, const BackwardScratch& scratch,
             Lookahead& lookahead, Index row, int n_rows)
      : job_(job),
        call_(call),
        s_(scratch),
        lookahead_(lookahead),
        row_(row),
        n_rows_(n_rows),
        last_(job.n_layers - 1) {}

 protected:
  void scale(float* tile, const float* factors, int i) const {
    for_each_vector(job_.layers[i].n_outputs, n_rows_,
                    [&](Index at) { store(tile + at, load(tile + at) * load(factors + at)); });
  }

  // The columns of layer i that multiply the network's input. There may be none.
  const Operand& input_operand(int i) const {
    return i ? job_.layers[i].skip : job_.layers[0].main;
  }

  // The job's copy of these columns of layer i, or null.
  const float* square_of(int i, const Operand& operand) const {
    const Layer& layer = job_.layers[i];
    if (!job_.squares || i == 0 || i == last_ || &operand != &layer.main) return nullptr;
    return job_.squares + Index(i - 1) * layer.n_outputs * job_.hidden_stride;
  }

  // Adds to the sums of layer i. `gradient` has a row for each output, and `in` for each sample.
  Product weight_gradient(int i, const Operand& operand, Factor gradient, const float* in,
                          Index in_stride) const {
    const Layer& layer = job_.layers[i];
    Product p =
        product_of(gradient, in, in_stride, s_.sums + operand.sums, layer.sums_stride, lookahead_);
    p.n_rows = layer.n_outputs;
    p.n_terms = n_rows_;
    p.n_columns = whole_vectors(operand.n_inputs);
    p.finish = Finish::add;
    if (job_.is_wide) p.ahead = p.c + 12 * p.c_stride, p.ahead_stride = p.c_stride;
    return p;
  }

  const NetworkJob& job_;
  const NetworkBackward& call_;
  const BackwardScratch& s_;
  Lookahead& lookahead_;
  const Index row_;
  const int n_rows_;
  const int last_;
};

template <class Tile>
void network_backward(const NetworkJob& job, const NetworkBackward& call, Rows rows,
                      const BackwardScratch& scratch) {
  // The padding of these rows goes into sums that nobody reads, but subnormals there would be slow.
  __builtin_memset(scratch.rows, 0,
                   sizeof(float) * rows_in_tile(rows.begin, rows.end) * scratch.rows_stride);
  for_each_tile(rows, [&](Index row, int n_rows) {
    const int n_inputs = n_inputs_of(job), n_outputs = job.layers[job.n_layers - 1].n_outputs;
    Lookahead lookahead;  // what is added last comes first
    lookahead.add(call.x, n_inputs, row + kTileRows, rows);
    lookahead.add(call.v, n_inputs, row + kTileRows, rows);
    lookahead.add(call.dx, n_inputs, row, rows);
    lookahead.add(call.dv, n_inputs, row, rows);
    lookahead.add(call.ddy, n_outputs, row, rows);
    lookahead.add(call.dy_first_order, n_outputs, row, rows);
    lookahead.add(call.dy, n_outputs, row, rows);
    Tile(job, call, scratch, lookahead, row, n_rows).run();
  });
}

}  // namespace tdnn::cpu::TDNN_ISA
