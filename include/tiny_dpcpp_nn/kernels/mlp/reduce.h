// Adds the slabs of partial gradients, in a fixed order, and writes them in the parameters' layout.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/params.h"
#include "tiny_dpcpp_nn/kernels/mlp/scaling.h"

namespace tdnn::kernels::mlp {

// A work-group takes kReduceFloats of a slab, whose many terms its threads share. For a few large
// slabs, launch one for each kThreads floats.
struct Reduce {
  using Args = ReduceArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    if (args.attempt.is_needless()) return;
    const int slab_floats = args.layers.slab_floats();
    if (arch::n_groups() * kReduceFloats == slab_floats) return add_many(args, local);
    const int index = arch::group() * kThreads + arch::thread();
    float total = 0;
    _Pragma("unroll 4") for (int slab = 0; slab < args.n_slabs; slab++) {
      total += args.slabs[Index(slab) * slab_floats + index];
    }
    write(args, index, total * *args.unscale);
  }

 private:
  static TDNN_DEVICE void add_many(const Args& args, char* local) {
    using Run = Vec<float, 4>;
    constexpr int kRuns = kReduceFloats / 4, kShares = kThreads / kRuns, kInFlight = 9;
    const Layers& layers = args.layers;
    const int thread = arch::thread(), first = arch::group() * kReduceFloats;

    const float unscale = *args.unscale;
    Run sum{};
    const float* runs = args.slabs + first + thread % kRuns * 4;
    for (int slab = thread / kRuns; slab < args.n_slabs; slab += kInFlight * kShares) {
      Run terms[kInFlight]{};
      TDNN_UNROLL
      for (int j = 0; j < kInFlight; j++) {
        const int own = slab + j * kShares;
        if (own < args.n_slabs)
          terms[j] = arch::load_vector<4>(runs + Index(own) * layers.slab_floats());
      }
      TDNN_UNROLL
      for (int i = 0; i < 4 * kInFlight; i++) sum[i % 4] += terms[i / 4][i % 4];
    }
    reinterpret_cast<Run*>(local)[thread] = sum;
    arch::sync_group();
    if (thread >= kReduceFloats) return;

    float total = 0;
    for (int share = 0; share < kShares; share++) {
      total += reinterpret_cast<const float*>(local)[share * kReduceFloats + thread];
    }
    write(args, first + thread, total * unscale);
  }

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
