// The table's gradient, for levels that fit in local memory. Such levels are hit so often that
// global atomics would queue up on them.
//
// Local memory has fast atomics for integers only, so a work-group sums in 32-bit fixed point, with
// a unit that it picks from a sample of its terms. Nothing rests on that choice but speed: a term
// that would keep under 16 bits, or not fit, goes straight to the float32 gradient, and so does the
// carry of a sum that wraps.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/encoding/grid_local.h"

namespace tdnn::kernels {

template <int kDims, class Shape>
struct GridLocalScatter : LocalGridKernel {
  using Args = GridLocalScatterArgs;

  static constexpr int kTypicalBits = 25;  // of a row's largest term
  static constexpr float kSmallest = 1 << 16;
  static constexpr float kTooLarge = 1u << 31;
  static constexpr int kOneVote = 1 << 19;  // above the sum of all threads' exponents

  template <class Visit>
  static TDNN_DEVICE void for_each_term(const GridArgs& grid, const GridShape& shape,
                                        const LocalShare& share, int row, Visit visit) {
    const Upstream<1> upstream(grid, shape, row, share.column);
    for_each_corner(
        share.level, shape, Sample<kDims>(grid, shape, row),
        [&](unsigned entry, const Dual& weight) { visit(entry, upstream.term(shape, weight, 0)); });
  }

  // The unit is 2^-shift. It follows the mean exponent, which outliers barely move.
  static TDNN_DEVICE int choose_shift(const GridArgs& grid, const GridShape& shape,
                                      const LocalShare& share, int* votes) {
    if (arch::thread() == 0) *votes = 0;
    arch::sync_group();
    const int row =
        share.first_row + Index(share.end_row - share.first_row) * arch::thread() / kThreads;
    float largest = 0;
    for_each_term(grid, shape, share, row,
                  [&](unsigned, float term) { largest = arch::max(largest, arch::abs(term)); });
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
    const GridShape shape = Shape::resolve(grid.shape);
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
      arch::atomic_add(gradient + entry * grid.n_features, Vec<float, 1>{{value}});
    };
    for (int row = share.first_row + arch::thread(); row < share.end_row; row += kThreads) {
      for_each_term(grid, shape, share, row, [&](unsigned entry, float term) {
        const float scaled = term * units_in_one;
        if (arch::abs(scaled) >= kSmallest && arch::abs(scaled) < kTooLarge) {
          const int units = int(scaled), before = arch::fetch_add_local(sums + entry, units);
          const int after = unsigned(before) + unsigned(units);
          term = ((before ^ after) & (units ^ after)) >= 0 ? 0 : units > 0 ? carry : -carry;
        }
        if (term != 0) add_to_gradient(entry, term);
      });
    }
    arch::sync_group();

    for (int i = arch::thread(); i < n_entries; i += kThreads) {
      if (sums[i] != 0) add_to_gradient(i, sums[i] * power_of_two(-shift));
    }
  }
};

}  // namespace tdnn::kernels
