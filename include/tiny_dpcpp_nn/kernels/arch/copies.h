// Copies from global to local memory, which from sm_80 on run in the background:
//
//   copy(to, from)            starts one, of 16 aligned bytes
//   close_batch()             makes a batch of those that this thread has started since the last
//   wait_for_batches<N>()     until all but the latest N are done. A barrier then hands them on.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"

namespace tdnn::kernels::arch {

#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800

TDNN_DEVICE void copy(char* to, const char* from) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
      "l"(from));
}
TDNN_DEVICE void close_batch() { asm volatile("cp.async.commit_group;"); }
template <int N>
TDNN_DEVICE void wait_for_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
}

#else

TDNN_DEVICE void copy(char* to, const char* from) {
  store_vector(reinterpret_cast<int*>(to), load_vector<4>(reinterpret_cast<const int*>(from)));
}
TDNN_DEVICE void close_batch() {}
template <int N>
TDNN_DEVICE void wait_for_batches() {}

#endif

}  // namespace tdnn::kernels::arch
