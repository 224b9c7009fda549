// The network kernels that take a source, for a compiler that runs on demand.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/taped/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/taped/forward.h"
