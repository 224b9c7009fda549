// The network kernels that take a source, for a compiler that runs on demand.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/narrow/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/forward.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/backward.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/forward.h"
