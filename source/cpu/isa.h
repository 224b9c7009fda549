// Which instruction set the kernels use.
#pragma once

#include "cpu/kernels.h"

namespace tdnn::cpu {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
  bool present;
};

// The best one that is present, and not above TINY_DPCPP_NN_CPU_ISA. Throws Unavailable if that
// variable names none of this architecture.
InstructionSet choose_instruction_set();

}  // namespace tdnn::cpu
