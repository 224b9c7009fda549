// Plans the calls for a network's derivatives.
#pragma once

#include "cpu/network.h"
#include "tiny_dpcpp_nn/derivatives.h"

namespace tdnn::cpu {

std::unique_ptr<Derivatives> make_derivatives(const Kernels& kernels, CpuNetwork network);

}  // namespace tdnn::cpu
