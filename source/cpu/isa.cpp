#include "cpu/isa.h"

#include <cctype>
#include <cstdlib>
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tdnn::cpu {

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels, neon_kernels;

namespace {

[[maybe_unused]] bool has_all(unsigned long bits, unsigned long wanted) {
  return (bits & wanted) == wanted;
}

#if defined(__x86_64__)

// The registers that the operating system saves. Only valid if cpuid reports OSXSAVE.
unsigned saved_registers() {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

std::vector<InstructionSet> vector_instruction_sets() {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  unsigned a, b, c, d;
  const bool avx = __get_cpuid(1, &a, &b, &c, &d) && has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA) &&
                   has_all(saved_registers(), kYmmState);
  const bool avx2 =
      avx && __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, bit_AVX2 | bit_BMI);
  const bool avx512 = avx2 && has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL) &&
                      has_all(saved_registers(), kZmmState);
  return {{"avx2", &avx2_kernels, avx2}, {"avx512", &avx512_kernels, avx512}};
}

#elif defined(__aarch64__) && defined(__linux__)

std::vector<InstructionSet> vector_instruction_sets() {
  return {{"neon", &neon_kernels, has_all(getauxval(AT_HWCAP), HWCAP_ASIMD)}};
}

#elif defined(__aarch64__)

// The other systems' ABIs require NEON.
std::vector<InstructionSet> vector_instruction_sets() { return {{"neon", &neon_kernels, true}}; }

#else

std::vector<InstructionSet> vector_instruction_sets() { return {}; }

#endif

}  // namespace

InstructionSet choose_instruction_set() {
  // A hypervisor makes cpuid slow, so ask once.
  static const std::vector<InstructionSet> vector_sets = vector_instruction_sets();
  const char* variable = std::getenv("TINY_DPCPP_NN_CPU_ISA");
  std::string cap = variable ? variable : "";
  for (char& letter : cap) letter = char(std::tolower(static_cast<unsigned char>(letter)));

  InstructionSet best{"baseline", &baseline_kernels, true};
  std::string names = best.name;
  if (cap == best.name) return best;
  for (const InstructionSet& set : vector_sets) {
    if (set.present) best = set;
    if (cap == set.name) return best;
    names += std::string(", ") + set.name;
  }
  if (cap.empty() || cap == "auto") return best;
  throw Unavailable("TINY_DPCPP_NN_CPU_ISA is '" + std::string(variable) +
                    "'. Unset it, or set it to one of: auto, " + names);
}

}  // namespace tdnn::cpu
