// Shares an operation's items among threads.
#pragma once

#include "cpu/kernels.h"

namespace tdnn::cpu {

void run_operation(const Kernels& kernels, const OperationCall& call, int n_threads);

}  // namespace tdnn::cpu
