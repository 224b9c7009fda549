#include "cpu/threads.h"

#include "runtime/system.h"

namespace tdnn::cpu {

int count_workers(Index n_items, Index item_cost, int n_threads) {
  constexpr Index kMinCost = 1 << 19;  // about 10 microseconds, a few times the cost of a wake-up
  const Index min_items = divide_up(kMinCost, std::max<Index>(item_cost, 1));
  return int(std::max<Index>(1, std::min<Index>(n_items / min_items, n_threads)));
}

void run_workers(int n_workers, int n_threads, void (*work)(const void*, int),
                 const void* closure) {
  if (n_workers > 1 && !runtime::pool_fault()) {
    return runtime::run_on_pool(n_workers, n_threads, work, closure);
  }
  for (int i = 0; i < n_workers; ++i) work(closure, i);
}

}  // namespace tdnn::cpu
