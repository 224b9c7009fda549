#include "cpu/isa.h"

#include <cctype>
#include <vector>

#include "runtime/system.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tdnn::cpu {

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels, neon_kernels;
namespace bfloat16 {
extern const Bfloat16Kernels amx_kernels, avx512_bf16_kernels;
}
namespace emulated {
extern const Bfloat16Kernels amx_kernels, avx512_bf16_kernels;
}

namespace {

// A value of TINY_DPCPP_NN_CPU_ISA. It has the kernels of one kind or the other.
struct Level {
  const char* name;
  const Kernels* kernels;
  const Bfloat16Kernels* bfloat16;
  bool is_present;
  bool (*is_allowed)() = nullptr;  // a further condition, for a question with side effects
  bool only_if_named = false;
};

[[maybe_unused]] bool has_all(unsigned long bits, unsigned long wanted) {
  return (bits & wanted) == wanted;
}

#if defined(__x86_64__)

struct Cpuid {
  unsigned a = 0, b = 0, c = 0, d = 0;
  Cpuid(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
};

// The registers that the operating system saves. Only valid if cpuid reports OSXSAVE.
unsigned saved_registers() {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// Linux ends a process that uses AMX without asking, since its registers enlarge every signal's
// stack frame. It refuses if a thread's signal stack is too small. Windows needs no request.
[[maybe_unused]] bool may_use_amx() {
#if defined(__linux__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_granted;
#else
  return true;
#endif
}

void add_own_levels(std::vector<Level>& levels) {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  const Cpuid basic(1, 0), extended(7, 0);
  const unsigned saved = has_all(basic.c, bit_OSXSAVE) ? saved_registers() : 0;
  const bool avx2 = has_all(basic.c, bit_AVX | bit_FMA) && has_all(saved, kYmmState) &&
                    has_all(extended.b, bit_AVX2 | bit_BMI);
  const bool avx512 = avx2 && has_all(saved, kZmmState) &&
                      has_all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  levels.push_back({"avx2", &avx2_kernels, nullptr, avx2});
  levels.push_back({"avx512", &avx512_kernels, nullptr, avx512});
#ifdef TDNN_HAS_BFLOAT16
  constexpr unsigned kAvx512Bf16 = 1 << 5, kAmxBf16 = 1 << 22, kAmxTile = 1 << 24;
  constexpr unsigned kTileState = 3 << 17;
  const bool bf16 = avx512 && extended.a >= 1 && has_all(Cpuid(7, 1).a, kAvx512Bf16);
  const bool amx = bf16 && has_all(extended.d, kAmxBf16 | kAmxTile) && has_all(saved, kTileState);
  // On a Xeon, products with AVX512-BF16 took twice as long as those in float32.
  const bool is_intel = Cpuid(0, 0).b == signature_INTEL_ebx;
  levels.push_back(
      {"avx512_bf16", nullptr, &bfloat16::avx512_bf16_kernels, bf16, nullptr, is_intel});
  levels.push_back({"amx", nullptr, &bfloat16::amx_kernels, amx, may_use_amx});
#endif
}

#elif defined(__aarch64__)

void add_own_levels(std::vector<Level>& levels) {
#if defined(__linux__)
  const bool neon = has_all(getauxval(AT_HWCAP), HWCAP_ASIMD);
#else
  const bool neon = true;  // the other systems' ABIs require it
#endif
  levels.push_back({"neon", &neon_kernels, nullptr, neon});
}

#else

void add_own_levels(std::vector<Level>&) {}

#endif

// From the worst to the best.
const std::vector<Level>& levels() {
  static const std::vector<Level> all = [] {  // a hypervisor makes cpuid slow, so ask once
    std::vector<Level> found{{"baseline", &baseline_kernels, nullptr, true}};
    add_own_levels(found);
    return found;
  }();
  return all;
}

// For tests. These run only if they are named.
constexpr MatrixUnit kEmulations[] = {{"emulated_avx512_bf16", &emulated::avx512_bf16_kernels},
                                      {"emulated_amx", &emulated::amx_kernels}};

// The best level up to the cap that is present and has kernels of this kind, or null.
template <class Kind>
const Level* best_level(const std::string& cap, Kind Level::* kind) {
  const Level* best = nullptr;
  for (const Level& level : levels()) {
    const bool is_wanted = level.*kind && (!level.only_if_named || cap == level.name);
    if (is_wanted && level.is_present && (!level.is_allowed || level.is_allowed())) best = &level;
    if (cap == level.name) break;
  }
  return best;
}

}  // namespace

std::string instruction_set_cap() {
  const std::string given = runtime::environment("TINY_DPCPP_NN_CPU_ISA");
  std::string cap = given, names = "auto";
  for (char& letter : cap) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  bool is_known = cap.empty() || cap == names;
  const auto offer = [&](const char* name) {
    is_known |= cap == name;
    names += std::string(", ") + name;
  };
  for (const Level& level : levels()) offer(level.name);
  for (const MatrixUnit& unit : kEmulations) offer(unit.name);
  if (is_known) return cap;
  throw Unavailable("TINY_DPCPP_NN_CPU_ISA is '" + given +
                    "'. Unset it, or set it to one of: " + names);
}

InstructionSet choose_instruction_set(const std::string& cap) {
  const Level& level = *best_level(cap, &Level::kernels);
  return {level.name, level.kernels};
}

MatrixUnit choose_matrix_unit(const std::string& cap) {
  for (const MatrixUnit& unit : kEmulations) {
    if (cap == unit.name) return unit;
  }
  const Level* level = best_level(cap, &Level::bfloat16);
  return level ? MatrixUnit{level->name, level->bfloat16} : MatrixUnit{"", nullptr};
}

}  // namespace tdnn::cpu
