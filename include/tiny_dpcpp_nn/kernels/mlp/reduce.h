// Adds the slabs of partial gradients, in a fixed order, and writes them in the parameters' layout.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/params.h"
#include "tiny_dpcpp_nn/kernels/mlp/scaling.h"

namespace tdnn::kernels::mlp {

// Each work-group takes an equal part of a slab, of 8 to kThreads floats. A thread takes four of
// those through its share of the slabs.
struct Reduce {
  using Args = ReduceArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    if (args.attempt.is_needless()) return;
    using Run = Vec<float, 4>;
    const int n_floats = 4 << args.log2_runs, n_shares = kThreads >> args.log2_runs;
    const int thread = arch::thread(), first = arch::group() * n_floats;
    const Index slab_floats = arch::n_groups() * n_floats;

    const float unscale = *args.unscale;
    Run sum{};
    const float* runs = args.slabs + first + (4 * thread & (n_floats - 1));
    for (int slab = thread >> args.log2_runs; slab < args.n_slabs;
         slab += kReduceLoads * n_shares) {
      Run terms[kReduceLoads]{};
      TDNN_UNROLL
      for (int j = 0; j < kReduceLoads; j++) {
        const int own = slab + j * n_shares;
        if (own < args.n_slabs) terms[j] = arch::load_vector<4>(runs + own * slab_floats);
      }
      TDNN_UNROLL
      for (int i = 0; i < 4 * kReduceLoads; i++) sum[i % 4] += terms[i / 4][i % 4];
    }
    reinterpret_cast<Run*>(local)[thread] = sum;
    arch::sync_group();
    if (thread >= n_floats) return;

    Run totals{};
    _Pragma("unroll 2") for (int share = 0; share < n_shares; share += 4) {
      TDNN_UNROLL
      for (int i = 0; i < 4; i++) {
        totals[i] += reinterpret_cast<const float*>(local)[(share + i) * n_floats + thread];
      }
    }
    write(args, first + thread, (totals[0] + totals[1] + (totals[2] + totals[3])) * unscale);
  }

 private:
  static TDNN_DEVICE void write(const Args& args, int in_slab, float total) {
    const Layers& layers = args.layers;
    const int block = in_slab / kBlockFloats, index = in_slab % kBlockFloats;
    const int element = args.lane_width ? by_lane_to_row_major(index, args.lane_width) : index;
    const int row = element / 16, column = element % 16;
    const bool is_bias = block >= layers.n_blocks();
    const Place place = is_bias ? bias_place(layers, 16 * (block - layers.n_blocks()) + row)
                                : weight_place(layers, block, row, column);
    if (place.n_stored > 0 && !(is_bias && column)) {
      (is_bias ? args.dparams.biases : args.dparams.weights)[place.first] =
          place.is_used ? total : 0;
      if (args.attempt.is_guess() && !is_finite(total)) *args.attempt.overflowed = true;
    }
  }
};

}  // namespace tdnn::kernels::mlp
