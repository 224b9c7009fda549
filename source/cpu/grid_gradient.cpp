#include "cpu/grid_gradient.h"

namespace tdnn::cpu {
namespace {

constexpr Index kMaxBufferFloats = 1 << 17;

int count_levels(const Part& part) { return part.kind == EncodingKind::grid ? part.n_levels : 0; }

Index level_params(const Part& grid, int level) {
  return Index(grid.levels[level].n_entries) * grid.count;
}

// The fewest shares of a level that keep the workers busy for three quarters of the time.
int count_shares(Index n_levels, int n_workers) {
  int n = 1;
  while (4 * n_levels * n < 3 * divide_up(n_levels * n, n_workers) * n_workers) ++n;
  return n;
}

}  // namespace

Index level_cost(const Part& grid) {
  return 32 * kTileRows << (grid.interpolation == Interpolation::nearest ? 0 : grid.n_inputs);
}

GridGradient::GridGradient(const Kernels& kernels, const EncodingJob& job, Index n_rows,
                           int n_threads)
    : kernels_(kernels), job_(job), n_rows_(n_rows), n_threads_(n_threads) {
  Index cost = 0;
  for (const Part* part = job.parts; part < job.parts + job.n_parts; ++part) {
    for (int i = 0; i < count_levels(*part); ++i, ++n_levels_) {
      cost += count_tiles(n_rows) * level_cost(*part) + 8 * level_params(*part, i);
    }
  }
  n_workers_ = count_workers(cost, 1, n_threads);
  n_shares_ = count_shares(n_levels_, n_workers_);
  buffer_floats_ = find_level(n_levels_).first_buffer;
}

// A buffer pays if it stays in the cache, and is not much larger than the work of its rows.
bool GridGradient::splits_by_rows(Index n_params) const {
  return n_shares_ > 1 && n_params <= std::min(kMaxBufferFloats, 16 * n_rows_ / n_shares_);
}

// Levels are numbered through all grids. One past the last gives the end of the buffers.
GridGradient::Level GridGradient::find_level(Index wanted) const {
  Index buffer = 0;
  for (const Part* part = job_.parts; part < job_.parts + job_.n_parts; ++part) {
    for (int i = 0; i < count_levels(*part); ++i) {
      const Index n_params = level_params(*part, i);
      const bool by_rows = splits_by_rows(n_params);
      if (wanted-- == 0) {
        const Index first_param = part->first_param + part->levels[i].first_entry * part->count;
        return {part, i, first_param, n_params, by_rows ? buffer : -1};
      }
      if (by_rows) buffer += (n_shares_ - 1) * n_params;
    }
  }
  return {nullptr, 0, 0, 0, buffer};
}

void GridGradient::add(Lines sheet, Index n_rows, bool first, float* dparams,
                       float* buffers) const {
  for_each_item(n_levels_ * n_shares_, n_workers_, n_threads_, [&](int, Index item) {
    // The fine levels take longest, so they go first.
    const Level level = find_level(n_levels_ - 1 - item / n_shares_);
    const Index i = item % n_shares_, n_features = level.part->count;
    const Index n_entries = level.n_params / n_features;
    LevelShare share{level.part, level.index, 0, unsigned(n_entries), dparams + level.first_param};
    Rows rows{0, n_rows};
    if (level.first_buffer >= 0) {
      rows = share_of(rows, i, n_shares_);
      if (i > 0) share.gradient = buffers + level.first_buffer + (i - 1) * level.n_params;
    } else {
      share.first_entry = unsigned(n_entries * i / n_shares_);
      share.n_entries = unsigned(n_entries * (i + 1) / n_shares_) - share.first_entry;
    }
    if (first) {
      std::fill_n(share.gradient + share.first_entry * n_features, share.n_entries * n_features,
                  0.f);
    }
    if (level.index >= level.part->n_active_levels) return;
    kernels_.add_level_gradient(job_, share, rows.end - rows.begin,
                                {sheet.data + rows.begin, sheet.pitch});
  });
}

void GridGradient::finish(float* dparams, float* buffers) const {
  if (buffer_floats_ == 0) return;
  for_each_item(n_levels_, n_workers_, n_threads_, [&](int, Index item) {
    const Level level = find_level(item);
    for (int i = 1; level.first_buffer >= 0 && i < n_shares_; ++i) {
      add_to(dparams + level.first_param, buffers + level.first_buffer + (i - 1) * level.n_params,
             level.n_params);
    }
  });
}

}  // namespace tdnn::cpu
