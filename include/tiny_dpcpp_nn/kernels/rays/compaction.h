// Lists the places where a mask is true.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

// `totals` is the running sum of the mask. With `labels`, a place's label is listed instead.
struct ListTrue : PerThread<ListTrue> {
  Index n, n_true;
  const Index *totals, *labels;
  Index* list;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("totals", totals, n);
    a.optional("labels", labels, n);
    a.scalar("n_true", n_true);
    a.output(list, n_true);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 32; }

  TDNN_DEVICE void compute(Index i) const {
    const Index before = i ? totals[i - 1] : 0;
    if (totals[i] > before && before >= 0 && before < n_true) list[before] = labels ? labels[i] : i;
  }
};

}  // namespace tdnn::kernels
