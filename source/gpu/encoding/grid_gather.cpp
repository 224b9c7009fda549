// Launches the kernels that read a grid's table.
#include "gpu/encoding/grid.h"

namespace tdnn::gpu {
namespace {

// Each column repeats the search for the cell. With more, one wide load from the cache is faster.
constexpr int kMaxColumnsPerLevel = 2;

// A table of up to 8 MiB is read again at less cost than slopes are written and read.
constexpr Index kMaxParamsWithoutSlopes = 1 << 21;

// The most rows whose features are held as words at once. Those from local memory should stay in
// the cache. The others cost a reading of the whole table for each such range.
constexpr Index kMaxLocalWordRows = 1 << 18, kMaxWordRows = 1 << 19;

// A 16-bit copy of the table pays once each of its entries is read this often.
constexpr double kCastVisitsPerEntry = 8;

// Columns start on whole cache lines.
Index column_stride(Index n_rows) { return divide_up(n_rows, 32) * 32; }

}  // namespace

int Grid::columns_per_level(DType word_type) const {
  return word_type == DType::float32 ? plan_.n_features() : plan_.n_features() / 2;
}

Index Grid::n_slopes() const {
  const int n_levels = plan_.n_levels();
  if (!has_input_gradient() || plan_.pass(0, n_levels).n_params <= kMaxParamsWithoutSlopes)
    return 0;
  return 2 * n_levels * kernels::slope_pairs(plan_.n_dims(), plan_.n_features());
}

bool Grid::is_worth_casting(Index n_rows) const {
  const Pass all = plan_.pass(0, plan_.n_levels());
  const double n_visits = double(n_rows << plan_.n_dims()) * all.n_levels;
  return all.n_params < std::numeric_limits<int>::max() / 2 &&
         n_visits >= kCastVisitsPerEntry * all.n_params / plan_.n_features();
}

Grid::Gather Grid::gather(Index n_rows, DType dtype, bool keeps_slopes, bool wants_words) const {
  const Choices& choices = info_.choices;
  const DType word_type = plan_.n_features() == 1 ? DType::float32 : dtype;
  const int n_columns = columns_per_level(word_type);
  bool is_local = choices.local_gather && !keeps_slopes && n_columns <= kMaxColumnsPerLevel;
  bool splits_slices = false;  // into passes, each of which would write a part of every row
  for (const Pass& slice : plan_.slices()) {
    is_local &= plan_.suits_local_memory(slice, n_columns, std::min(n_rows, kMaxLocalWordRows));
    splits_slices |= plan_.gather_passes(n_rows, slice).size() > 1;
  }
  if (is_local) return {word_type, kMaxLocalWordRows, true, false};
  const bool casts = choices.casts_table && splits_slices && dtype != DType::float32 &&
                     !keeps_slopes && is_worth_casting(n_rows);
  return {word_type, wants_words || (splits_slices && choices.columns) ? kMaxWordRows : 0, false,
          casts};
}

std::size_t Grid::workspace_bytes(const Gather& how, Index n_rows) const {
  const Index n_words = plan_.slices()[0].n_levels * columns_per_level(how.word_type) *
                        column_stride(std::min(n_rows, how.word_rows));
  return aligned_bytes(how.casts * plan_.pass(0, plan_.n_levels()).n_params * 2) +
         aligned_bytes(n_words * sizeof(unsigned));
}

// It is not told whether the call has slopes or a v, either of which may rule out a way.
std::size_t Grid::forward_workspace_bytes(Index n_rows, DType dtype) const {
  if (n_rows == 0) return 0;
  return std::max(workspace_bytes(gather(n_rows, dtype, false), n_rows),
                  workspace_bytes(gather(n_rows, dtype, true), n_rows));
}

// The copy is made on every call, since nothing tells when the parameters change.
PartCall Grid::with_copy(PartCall call, DType dtype) const {
  const Pass all = plan_.pass(0, plan_.n_levels());
  const Kernel& cast = kernel(Job::cast);
  call.copy = {call.workspace, 0, dtype};
  call.workspace = static_cast<char*>(call.workspace) + aligned_bytes(all.n_params * 2);
  if (const Index n_params = plan_.active(all).n_params) {
    cast.launch(groups_for(divide_up(n_params, kernels::kCastRun)),
                kernels::CastTableArgs{call.params, call.copy, int(n_params)}, call.stream);
  }
  return call;
}

void Grid::forward(const PartCall& given, const Matrix& y) const {
  if (given.slopes.data && given.v.data) return from_slopes(given, y, {}, false);
  const Gather how = gather(given.n_rows, y.dtype, given.slopes.data);
  const PartCall call = how.casts ? with_copy(given, y.dtype) : given;
  for (const Pass& slice : plan_.slices()) {
    if (!how.word_rows) {
      for_each_range(call.n_rows, most_gathered(slice),
                     [&](Index row, int n_rows) { look_up(call, slice, y, {}, row, n_rows); });
      continue;
    }
    for_each_range(
        call.n_rows, std::min(most_gathered(slice), how.word_rows), [&](Index row, int n_rows) {
          const kernels::WordsToRowsArgs args{forward_to_words(call, how, slice, row, n_rows),
                                              from(y, row, slice.first_level * plan_.n_features()),
                                              n_rows};
          const Index n_threads =
              n_rows * divide_up(args.features.n_columns, kernels::kWordsPerThread);
          kernel(Job::words_to_rows).launch(groups_for(n_threads), args, call.stream);
        });
  }
}

kernels::WordColumns Grid::forward_to_words(const PartCall& call, const Gather& how,
                                            const Pass& slice, Index first_row, int n_rows) const {
  const int n_columns = columns_per_level(how.word_type);
  const kernels::WordColumns words{static_cast<unsigned*>(call.workspace),
                                   int(column_stride(n_rows)), slice.n_levels * n_columns,
                                   plan_.active(slice).n_levels * n_columns, how.word_type};
  if (how.is_local) {
    launch_local<kernels::GridLocalForwardArgs>(Job::local_forward, call, slice, n_columns,
                                                first_row, n_rows, words);
  } else {
    look_up(call, slice, {}, words, first_row, n_rows);
  }
  return words;
}

// The passes share a launch, so that one's last work-groups overlap the next one's first.
void Grid::look_up(const PartCall& call, const Pass& slice, const Matrix& y,
                   const kernels::WordColumns& words, Index first_row, int n_rows) const {
  kernels::GridForwardArgs args{plan_.args(call, y, slice, first_row, n_rows), 0, 0,
                                int(groups_for(2 * n_rows)), words};
  int n_passes = 0;
  for (const Pass& pass : plan_.gather_passes(n_rows, slice, call.copy.dtype)) {
    args.first_levels |= (0ull + pass.first_level - slice.first_level) << 4 * n_passes;
    args.last_levels |= (0ull + pass.end_level() - 1 - slice.first_level) << 4 * n_passes;
    n_passes++;
  }
  kernel(words.words ? Job::forward_to_words : Job::forward, call)
      .launch(n_passes * args.groups_per_pass, args, call.stream);
}

void Grid::from_slopes(const PartCall& call, const Matrix& y, const Matrix& dx, bool add) const {
  for (const Pass& pass : plan_.slices()) {
    for_each_range(
        call.n_rows, most_rows(info_, 1, plan_.row_work(pass)), [&](Index row, int n_rows) {
          const kernels::GridFromSlopesArgs args{plan_.args(call, y, pass, row, n_rows),
                                                 from(dx, row, 0), add || pass.first_level > 0,
                                                 pass.n_levels * plan_.n_features()};
          kernel(Job::from_slopes, call).launch(groups_for(n_rows), args, call.stream);
        });
  }
}

// Second order needs the curvatures too, and so the table.
void Grid::input_gradient(const PartCall& call, const Matrix& dx, bool add) const {
  if (call.slopes.data && !call.v.data) return from_slopes(call, call.dy, dx, add);
  for (const Pass& pass : plan_.gather_passes(call.n_rows, plan_.pass(0, plan_.n_levels()))) {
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
