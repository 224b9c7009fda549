// An EncodedSource for forward on tensor cores, which looks its only grid's features up itself.
//
// A large table does not fit in the cache. So a sub-group takes several sets of 16 rows through the
// levels together, in one sweep, and their features wait in local memory. All sub-groups sweep at
// about the same pace, so only a few levels are in use at any time.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_forward.h"
#include "tiny_dpcpp_nn/kernels/encoding/network_source.h"

namespace tdnn::kernels {

// Levels of which the compiler knows, from a bit for each, whether they are hashed.
template <int kHashed>
struct KnownLevels {
  const Levels& levels;

  TDNN_DEVICE Level operator[](int i) const {
    Level level = levels.at[i];
    __builtin_assume((level.reciprocal == 0) == (kHashed >> i & 1));
    return level;
  }
};

// `kFields` are those of a TableLayout.
template <class Source, int... kFields>
struct TableSource : Source {
  using Args = GridArgs;
  static constexpr TableLayout kTable{kFields...};

  template <class C>
  class Stage {
    static_assert(C::kTiles == 1 && C::Unit::kRun == kStoreRun && C::Unit::kRuns == 2);
    static constexpr int kDims = kTable.n_dims, kFeatures = kTable.n_features;
    static constexpr int kSets = kTable.n_sets;
    // The features that each of a row's two lanes gets from one step of a sweep.
    static constexpr int kEach = kFeatures < 8 ? 2 : 4;
    // A single set has the loads of many steps under way at once, where there are registers.
    static constexpr int kUnrolledSteps =
        kSets == 1 && kDims <= 3 && C::kHiddenTiles <= 4 ? kMaxLevels + 1 : 1;

   public:
    // A sub-group's sets of rows are `step` apart. The sweeps are equally long, since each reads
    // the whole table.
    TDNN_DEVICE Stage(const GridArgs& grid, const mlp::Pass& pass, Index step, char* data)
        : grid_(grid), pass_(pass), step_(step), words_(reinterpret_cast<unsigned*>(data)) {
      const int n_turns = (pass.end_row - pass.first_row - 1) / step + 1;
      set_ = n_sets_ = kSets == 1 ? 1 : (n_turns - 1) / ((n_turns - 1) / kSets + 1) + 1;
    }

    TDNN_DEVICE void begin(Index first_row) {
      if (kSets > 1 && ++set_ < n_sets_) return;
      set_ = 0;
      arch::sync_sub_group();
      sweep(first_row);
      arch::sync_sub_group();
    }

    TDNN_DEVICE typename C::Tile load(const mlp::Rows<C>& x, Index first_row, int, int tile,
                                      const mlp::PrefetchBuffer& buffer) const {
      const auto words = [&](const FusedPart&, const auto& at) TDNN_INLINE {
        typename C::Tile found{};
        const int column = at.begin() + C::Unit::column();
        if (column < kTable.first_run() * kStoreRun || column >= kTable.end_column) return found;
        TDNN_UNROLL
        for (int i = 0; i < 4; i++) found[i] = word(set_, column / 2 + i % 2, C::Unit::row(i / 2));
        return found;
      };
      return Source::load_with(words, pass_, x, first_row, tile, buffer);
    }

   private:
    // A row's features 2 * pair and the next. The order spreads the lanes over the banks.
    TDNN_DEVICE unsigned& word(int set, unsigned pair, int row) const {
      const int run = pair / 2;
      return words_[set * kTable.set_bytes() / 4 + 32 * (run - kTable.first_run()) +
                    ((pair % 2 * 16 + row) ^ run % 4 * 8)];
    }

    TDNN_DEVICE void sweep(Index first_row) const {
      const GridShape shape = grid_shape();
      const int side = arch::lane() % 2, own = arch::lane() / 2;
      const auto row_of = [&](int set) { return first_row + set * step_ + own; };
      Sample<kDims> samples[kSets];
      int n_sets = 0;
      TDNN_UNROLL
      for (int set = 0; set < kSets; set++) {
        n_sets += set < n_sets_ && first_row + set * step_ < pass_.end_row;
        samples[set] = {grid_, shape, row_of(set) < pass_.end_row ? row_of(set) : 0};
      }
      // The bound is a constant where it can be, so that no code is made for levels beyond it.
      constexpr int kLevels = (kTable.end_column - kTable.first_column) / kFeatures;
      const int n_active = grid_.n_levels < kLevels ? grid_.n_levels : kLevels;
      TDNN_UNROLL_BY(kUnrolledSteps)
      for (int column = kTable.first_run() * kStoreRun; column < kTable.end_column;
           column += 2 * kEach) {
        TDNN_UNROLL
        for (int set = 0; set < kSets; set++) {
          if (set > 0 && set >= n_sets) break;
          const auto features = gather_features<kFeatures, kEach>(
              grid_.table, shape, KnownLevels<kTable.hashed>{grid_.levels},
              (column - kTable.first_column) / kFeatures, n_active, samples[set], side,
              [&](int number, const Level& level, const auto& slopes) TDNN_INLINE {
                slopes.store(grid_.slopes, DType(shape.slope_type), number, level, row_of(set),
                             row_of(set) < pass_.end_row, side);
              });
          TDNN_UNROLL
          for (int i = 0; i < kEach; i += 2) {
            word(set, (column + side * kEach + i) / 2, own) =
                arch::pack(typename C::Format{}, features[i], features[i + 1]);
          }
        }
      }
    }

    const GridArgs& grid_;
    const mlp::Pass& pass_;
    const Index step_;
    unsigned* const words_;
    int set_, n_sets_;  // of the current sweep
  };
};

}  // namespace tdnn::kernels
