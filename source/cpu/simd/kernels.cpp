// Compiled once for each instruction set, which TDNN_ISA names.
#include "cpu/simd/adam.h"
#include "cpu/simd/derivatives.h"
#include "cpu/simd/encode.h"
#include "cpu/simd/network_backward.h"
#include "cpu/simd/relu_backward.h"

#define TDNN_JOIN(a, b) a##b
#define TDNN_KERNELS_OF(isa) TDNN_JOIN(isa, _kernels)

namespace tdnn::cpu {

extern const Kernels TDNN_KERNELS_OF(TDNN_ISA) = {
    TDNN_ISA::kLanes,
    {TDNN_ISA::network_forward, TDNN_ISA::network_forward_features,
     TDNN_ISA::network_backward<TDNN_ISA::BackwardTile>},
    {TDNN_ISA::relu_forward, TDNN_ISA::relu_forward_features,
     TDNN_ISA::network_backward<TDNN_ISA::ReluBackwardTile>},
    TDNN_ISA::transpose,
    TDNN_ISA::derivatives_forward,
    TDNN_ISA::derivatives_backward,
    TDNN_ISA::encode,
    TDNN_ISA::add_level_gradient,
    TDNN_ISA::adam_step,
};

}  // namespace tdnn::cpu
