// Which instructions the kernels use.
#pragma once

#include <string>

#include "cpu/kernels.h"

namespace tdnn::cpu {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
};

// The instructions for products in bfloat16. Without any, the name is empty and the kernels null.
struct MatrixUnit {
  const char* name;
  const Bfloat16Kernels* kernels;
};

// TINY_DPCPP_NN_CPU_ISA in lower case. Throws Unavailable if it names nothing of this architecture.
std::string instruction_set_cap();

// Each gives the best that is present, and not above the cap.
InstructionSet choose_instruction_set(const std::string& cap);
// The first call that could choose AMX asks the system for leave to use it.
MatrixUnit choose_matrix_unit(const std::string& cap);

}  // namespace tdnn::cpu
