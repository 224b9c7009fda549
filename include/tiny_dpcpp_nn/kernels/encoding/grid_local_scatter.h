// The table's gradient, for levels that fit in local memory. Such levels are hit so often that
// global atomics would queue up on them.
//
// Local memory has fast atomics for integers only, so a work-group sums in 32-bit fixed point, with
// a unit that it picks from a sample of its terms. Nothing rests on that choice but speed: a term
// that would keep under 16 bits, or not fit, goes straight to the float32 gradient, and so does the
// carry of a sum that wraps.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/arch/lanes.h"
#include "tiny_dpcpp_nn/kernels/encoding/grid_local.h"

namespace tdnn::kernels {

template <int kDims>
struct GridLocalScatter : LocalGridKernel {
  using Args = GridLocalScatterArgs;

  static constexpr int kTypicalBits = 25;  // of a row's largest term
  static constexpr float kSmallest = 1 << 16;
  static constexpr float kTooLarge = 1u << 31;
  static constexpr int kOneVote = 1 << 19;  // above the sum of all threads' exponents

  using Row = GradientRow<kDims, 1>;

  // Whether most of a few rows lie within half a cell of the next. All sub-groups look at the same.
  static TDNN_DEVICE bool follows_rays(const GridArgs& grid, const GridShape& shape, float scale) {
    const int stride = (grid.n_rows / kLanes - 2) | 1;  // an even one may keep meeting rays' ends
    const int row = stride * arch::lane();
    const Sample<kDims> sample(grid, shape, row), next(grid, shape, row + 1);
    bool is_near = true;
    TDNN_UNROLL
    for (int d = 0; d < kDims; d++) is_near &= arch::abs(next.x[d] - sample.x[d]) * scale < 0.5f;
    return 2 * arch::count_bits(arch::ballot(is_near)) > kLanes;
  }

  // The unit is 2^-shift. It follows the mean exponent, which outliers barely move.
  static TDNN_DEVICE int choose_shift(const GridArgs& grid, const GridShape& shape,
                                      const LocalShare& share, int* votes) {
    if (arch::thread() == 0) *votes = 0;
    arch::sync_group();
    const int row =
        share.first_row + Index(share.end_row - share.first_row) * arch::thread() / kThreads;
    float largest = 0;
    const Row own(grid, shape, row, share.column);
    for_each_corner(share.level, shape, own.sample, [&](unsigned, const Dual& weight) {
      largest = arch::max(largest, arch::abs(own.upstream.term(shape, weight, 0)));
    });
    if (largest > 0) arch::fetch_add_local(votes, kOneVote + (bit_cast<int>(largest) >> 23));
    arch::sync_group();
    const int total = *votes;
    arch::sync_group();
    if (total == 0) return 0;
    const int shift = kTypicalBits + 127 - total % kOneVote / (total / kOneVote);
    return shift < -95 ? -95 : shift > 126 ? 126 : shift;
  }

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const GridArgs& grid = args.local.grid;
    const GridShape shape = grid_shape();
    if (args.n_summed) {  // Along rays GridScatter is faster, since their samples share its
                          // atomics.
      const bool is_left = follows_rays(grid, shape, args.finest_scale);
      if (arch::group() == 0 && arch::thread() == 0) *args.n_summed = is_left ? 0 : grid.n_levels;
      if (is_left) return;
    }
    const LocalShare share(args.local, local);
    const int n_entries = share.level.n_entries;
    int* sums = reinterpret_cast<int*>(local);
    const int shift = choose_shift(grid, shape, share, sums);
    for (int i = arch::thread(); i < n_entries; i += kThreads) sums[i] = 0;
    arch::sync_group();
    const float units_in_one = power_of_two(shift), carry = power_of_two(32 - shift);

    float* gradient =
        args.gradient + share.level.first_entry * grid.n_features + share.column_in_level;
    const auto add_to_gradient = [&](unsigned entry, float value) {
      if (value != 0) arch::atomic_add(gradient + entry * grid.n_features, Vec<float, 1>{{value}});
    };
    int row = share.first_row + arch::thread();
    Row next(grid, shape, row < share.end_row ? row : 0, share.column);
    for (; row < share.end_row; row += kThreads) {
      const Row own = next;
      if (row + kThreads < share.end_row) next = {grid, shape, row + kThreads, share.column};
      TDNN_UNROLL
      for (int side = 0; side < 2; side++) {
        const Face<kDims> face(share.level, shape, own.sample, side);
        float terms[face.kCorners];
        int units[face.kCorners], before[face.kCorners];
        TDNN_UNROLL
        for (int corner = 0; corner < face.kCorners; corner++) {
          terms[corner] = own.upstream.term(shape, face.weight(corner), 0);
          const float scaled = terms[corner] * units_in_one;
          const bool fits = arch::abs(scaled) >= kSmallest && arch::abs(scaled) < kTooLarge;
          units[corner] = int(fits ? scaled : 0);
          before[corner] = arch::fetch_add_local(sums + face.entry(corner), units[corner]);
        }
        TDNN_UNROLL
        for (int corner = 0; corner < face.kCorners; corner++) {
          const int added = units[corner], after = unsigned(before[corner]) + unsigned(added);
          if (added && ((before[corner] ^ after) & (added ^ after)) >= 0) continue;
          add_to_gradient(face.entry(corner), !added ? terms[corner] : added > 0 ? carry : -carry);
        }
      }
    }
    arch::sync_group();

    for (int i = arch::thread(); i < n_entries; i += kThreads) {
      add_to_gradient(i, sums[i] * power_of_two(-shift));
    }
  }
};

}  // namespace tdnn::kernels
