// The CPU back end: threaded SIMD kernels in float32, or with bfloat16 products.
#pragma once

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn {

// Uses the best instruction set that this processor has.
std::unique_ptr<Backend> make_cpu_backend();

}  // namespace tdnn
