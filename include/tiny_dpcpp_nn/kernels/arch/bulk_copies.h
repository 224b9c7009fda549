// Hopper's copy engine, which one thread starts on a whole range, and the barriers in local memory
// that tell when it is done.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels::arch {

// It passes through phases. Each ends once a fixed number of threads have arrived, and the copies
// that they started have too.
struct PhaseBarrier {
  unsigned address;

  TDNN_DEVICE explicit PhaseBarrier(void* local) : address(__cvta_generic_to_shared(local)) {}

  TDNN_DEVICE void set_up(int n_threads) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(n_threads) : "memory");
  }
  TDNN_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // The addresses and the size are multiples of 16.
  TDNN_DEVICE void arrive_and_copy(char* to, const char* from, int n_bytes) const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::
            "r"(address),
        "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(n_bytes)
        : "memory");
  }
  // For the end of a phase, counted from 0, which must be the current one or the one before.
  TDNN_DEVICE void wait(unsigned phase) const {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::
            "r"(address),
        "r"(phase % 2)
        : "memory");
  }

  // Adds 1 to a counter, and is true each n-th time. That tells the last to arrive, which a barrier
  // does not.
  static TDNN_DEVICE bool counts_to(unsigned n, unsigned* counter) {
    return atomicInc(counter, n - 1) == n - 1;
  }
};

}  // namespace tdnn::kernels::arch
