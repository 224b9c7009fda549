#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace tdnn::cpu {

#ifdef _OPENMP

namespace {

// A forked child inherits the pool's bookkeeping but not its threads, and would wait for ever.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

const char* single_thread_reason() { return forked ? "forked process" : nullptr; }

#else

const char* single_thread_reason() { return "built without OpenMP"; }

#endif

int count_workers(Index n_items, Index item_cost, int n_threads) {
  constexpr Index kMinCost = 1 << 19;  // about 10 microseconds, a few times the cost of a wake-up
  const Index min_items = divide_up(kMinCost, std::max<Index>(item_cost, 1));
  return int(std::max<Index>(1, std::min<Index>(n_items / min_items, n_threads)));
}

void run_workers(int n_workers, [[maybe_unused]] int n_threads, void (*work)(const void*, int),
                 const void* closure) {
#ifdef _OPENMP
  if (n_workers > 1 && !forked) {
    // Ask for the whole pool, as torch does: libgomp ends the threads that a smaller team leaves.
#pragma omp parallel num_threads(n_threads)
    for (int i = omp_get_thread_num(); i < n_workers; i += omp_get_num_threads()) work(closure, i);
    return;
  }
#endif
  for (int i = 0; i < n_workers; ++i) work(closure, i);
}

}  // namespace tdnn::cpu
