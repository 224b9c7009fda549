// Philox 4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/indices.h"

namespace tdnn::kernels {

// A number in [0, 1): element i of what torch.rand gives on CUDA, from a generator with this seed
// and offset, as long as each of its threads draws one.
TDNN_DEVICE float philox(Index seed, Index position, Index i) {
  constexpr unsigned kFirst = 0xd2511f53, kSecond = 0xcd9e8d57;
  unsigned a = position >> 2, b = position >> 34, c = i, d = i >> 32, low = seed, high = seed >> 32;
  TDNN_UNROLL
  for (int round = 0; round < 10; round++, low += 0x9e3779b9, high += 0xbb67ae85) {
    const unsigned old_a = a, old_c = c;
    a = arch::multiply_high(kSecond, old_c) ^ b ^ low;
    b = kSecond * old_c;
    c = arch::multiply_high(kFirst, old_a) ^ d ^ high;
    d = kFirst * old_a;
  }
  const float uniform = a * 0x1p-32f + 0x1p-33f;
  return uniform < 1 ? uniform : 0;
}

}  // namespace tdnn::kernels
