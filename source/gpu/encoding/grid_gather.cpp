// Launches the kernels that read a grid's table.
#include "gpu/encoding/grid.h"

namespace tdnn::gpu {
namespace {

// Each column repeats the search for the cell. With more, one wide load from the cache is faster.
constexpr int kMaxColumnsPerLevel = 2;

// A table of up to 8 MiB is read again at less cost than slopes are written and read.
constexpr Index kMaxParamsWithoutSlopes = 1 << 21;

// Columns start on whole cache lines.
Index column_stride(Index n_rows) { return divide_up(n_rows, 32) * 32; }

}  // namespace

int Grid::columns_per_level(DType word_type) const {
  return word_type == DType::float32 ? plan_.n_features() : plan_.n_features() / 2;
}

Pass Grid::slice_from(int first_level) const {
  return plan_.pass(first_level, std::min(first_level + kernels::kMaxLevels, plan_.n_levels()));
}

Index Grid::n_slopes() const {
  const int n_levels = plan_.n_levels();
  if (!has_input_gradient() || plan_.pass(0, n_levels).n_params <= kMaxParamsWithoutSlopes)
    return 0;
  return 2 * n_levels * kernels::slope_pairs(plan_.n_dims(), plan_.n_features());
}

std::optional<DType> Grid::word_type(Index n_rows, DType dtype) const {
  const DType type = plan_.n_features() == 1 ? DType::float32 : dtype;
  if (columns_per_level(type) > kMaxColumnsPerLevel) return {};
  for (int level = 0; level < plan_.n_levels(); level += kernels::kMaxLevels) {
    if (!plan_.suits_local_memory(slice_from(level), columns_per_level(type),
                                  std::min(n_rows, kMaxWordRows)))
      return {};
  }
  return type;
}

std::size_t Grid::forward_workspace_bytes(Index n_rows, DType dtype) const {
  const auto type = word_type(n_rows, dtype);
  if (!type) return 0;
  const int n_columns = slice_from(0).n_levels * columns_per_level(*type);
  return n_columns * column_stride(std::min(n_rows, kMaxWordRows)) * sizeof(unsigned);
}

void Grid::forward(const PartCall& call, const Matrix& y) const {
  if (call.slopes.data)
    return call.v.data ? from_slopes(call, y, {}, false) : forward_from_global_memory(call, y);
  const auto type = word_type(call.n_rows, y.dtype);
  type ? forward_from_local_memory(call, y, *type) : forward_from_global_memory(call, y);
}

// The passes of a slice share a launch, so that one's last work-groups overlap the next one's
// first.
void Grid::forward_from_global_memory(const PartCall& call, const Matrix& y) const {
  const std::vector<Pass> passes = plan_.gather_passes(call.n_rows);
  for (auto next = passes.begin(); next != passes.end();) {
    const int first = next->first_level;
    kernels::GridForwardArgs args{};
    int n_passes = 0;
    for (; next != passes.end() && next->end_level() <= first + kernels::kMaxLevels; ++next) {
      args.first_levels |= static_cast<unsigned long long>(next->first_level - first)
                           << 4 * n_passes;
      args.last_levels |= static_cast<unsigned long long>(next->end_level() - 1 - first)
                          << 4 * n_passes;
      n_passes++;
    }
    const Pass all = plan_.pass(first, std::prev(next)->end_level());
    for_each_range(
        call.n_rows, most_rows(info_, 2 * n_passes, plan_.row_work(all)),
        [&](Index row, int n_rows) {
          args.grid = plan_.args(call, y, all, row, n_rows);
          args.groups_per_pass = int(groups_for(2 * n_rows));
          kernel(Job::forward, call).launch(n_passes * args.groups_per_pass, args, call.stream);
        });
  }
}

kernels::WordColumns Grid::forward_to_words(const PartCall& call, const Pass& pass, DType word_type,
                                            Index first_row, int n_rows) const {
  const kernels::WordColumns words{
      static_cast<unsigned*>(call.workspace), int(column_stride(n_rows)),
      pass.n_levels * columns_per_level(word_type),
      plan_.active(pass).n_levels * columns_per_level(word_type), word_type};
  launch_local<kernels::GridLocalForwardArgs>(
      Job::local_forward, call, pass, columns_per_level(word_type), first_row, n_rows, words);
  return words;
}

void Grid::forward_from_local_memory(const PartCall& call, const Matrix& y, DType word_type) const {
  for (int level = 0; level < plan_.n_levels(); level += kernels::kMaxLevels) {
    const Pass pass = slice_from(level);
    const Index most = std::min(kMaxWordRows, most_rows(info_, 1, plan_.row_work(pass)));
    for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
      const kernels::WordsToRowsArgs args{forward_to_words(call, pass, word_type, row, n_rows),
                                          from(y, row, level * plan_.n_features()), n_rows};
      const Index n_threads = n_rows * divide_up(args.features.n_columns, kernels::kWordsPerThread);
      kernel(Job::words_to_rows).launch(groups_for(n_threads), args, call.stream);
    });
  }
}

void Grid::from_slopes(const PartCall& call, const Matrix& y, const Matrix& dx, bool add) const {
  for (int level = 0; level < plan_.n_levels(); level += kernels::kMaxLevels) {
    const Pass pass = slice_from(level);
    for_each_range(call.n_rows, most_rows(info_, 1, plan_.row_work(pass)),
                   [&](Index row, int n_rows) {
                     const kernels::GridFromSlopesArgs args{plan_.args(call, y, pass, row, n_rows),
                                                            from(dx, row, 0), add || level > 0,
                                                            pass.n_levels * plan_.n_features()};
                     kernel(Job::from_slopes, call).launch(groups_for(n_rows), args, call.stream);
                   });
  }
}

// Second order needs the curvatures too, and so the table.
void Grid::input_gradient(const PartCall& call, const Matrix& dx, bool add) const {
  if (call.slopes.data && !call.v.data) return from_slopes(call, call.dy, dx, add);
  for (const Pass& pass : plan_.gather_passes(call.n_rows)) {
    if (pass.first_level > 0 && plan_.active(pass).n_levels == 0) break;
    for_each_range(
        call.n_rows, most_rows(info_, 2, plan_.row_work(pass)), [&](Index row, int n_rows) {
          const kernels::GridInputGradientArgs args{plan_.args(call, call.dy, pass, row, n_rows),
                                                    from(dx, row, 0), add || pass.first_level > 0};
          kernel(Job::input_gradient, call).launch(groups_for(2 * n_rows), args, call.stream);
        });
  }
}

}  // namespace tdnn::gpu
