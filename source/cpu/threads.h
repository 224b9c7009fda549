// Runs work on the process's OpenMP pool, which is torch's where torch is loaded.
#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"

namespace tdnn::cpu {

// How many workers share `n_items` items that cost `item_cost` multiply-adds each.
int count_workers(Index n_items, Index item_cost, int n_threads);

void run_workers(int n_workers, int n_threads, void (*work)(const void*, int), const void* closure);

// Calls work(worker) once for each worker. With fewer threads than asked for, a thread runs several
// workers in turn, so results do not depend on how many there were.
template <class Work>
void for_each_worker(int n_workers, int n_threads, const Work& work) {
  const auto call = [](const void* closure, int worker) {
    (*static_cast<const Work*>(closure))(worker);
  };
  run_workers(n_workers, n_threads, call, &work);
}

// Calls work(worker, item) once for each item, on whichever worker is free first.
template <class Work>
void for_each_item(Index n_items, int n_workers, int n_threads, const Work& work) {
  std::atomic<Index> next{0};
  for_each_worker(int(std::min<Index>(n_workers, n_items)), n_threads, [&](int worker) {
    for (Index item; (item = next.fetch_add(1, std::memory_order_relaxed)) < n_items;) {
      work(worker, item);
    }
  });
}

inline Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
inline Index count_tiles(Index n_rows) { return divide_up(n_rows, kTileRows); }

// Share `i` of `n` near-equal runs of whole tiles.
inline Rows share_of(Rows rows, Index i, Index n) {
  const Index n_tiles = count_tiles(rows.end - rows.begin);
  const auto start = [&](Index share) {
    return std::min(rows.end, rows.begin + n_tiles * share / n * kTileRows);
  };
  return {start(i), start(i + 1)};
}

}  // namespace tdnn::cpu
