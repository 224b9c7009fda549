#include "sycl/module.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

#include "runtime/files.h"

namespace tdnn::sycl {
namespace {

constexpr std::uint32_t kMagic = 0x07230203;
constexpr std::size_t kHeaderWords = 5;
enum Opcode {
  entry_point = 15,
  execution_mode = 16,
  spec_constant = 50,
  function_end = 56,
  decorate = 71
};
constexpr std::uint32_t kSpecId = 1;
enum ExecutionMode { local_size = 17, sub_group_size = 35 };

// Fills in the rest from module.spirv. False if that is damaged, which could crash a driver.
bool parse(Module& module, const std::vector<int>& constants) {
  std::vector<std::uint32_t> words(module.spirv.size() / 4);
  if (words.size() < kHeaderWords) return false;
  std::memcpy(words.data(), module.spirv.data(), words.size() * 4);
  if (words[0] != kMagic) return false;
  std::map<std::uint32_t, int> values;  // by result id
  int opcode = 0;
  for (std::size_t at = kHeaderWords, size; at < words.size(); at += size) {
    size = words[at] >> 16;
    opcode = words[at] & 0xffff;
    if (size == 0 || at + size > words.size()) return false;
    if (size < 4) continue;
    if (opcode == entry_point) module.entry_point = &module.spirv[(at + 3) * 4];
    if (opcode == decorate && words[at + 2] == kSpecId && words[at + 3] < constants.size()) {
      values[words[at + 1]] = constants[words[at + 3]];
    }
    if (opcode == spec_constant && values.count(words[at + 2])) {
      std::memcpy(&module.spirv[(at + 3) * 4], &values[words[at + 2]], 4);
    }
    if (opcode != execution_mode) continue;
    if (words[at + 2] == local_size) module.n_threads = words[at + 3];
    if (words[at + 2] == sub_group_size) module.n_lanes = words[at + 3];
  }
  return opcode == function_end && module.n_threads > 0 && module.n_lanes > 0;
}

}  // namespace

Module read_module(const std::filesystem::path& folder, const gpu::KernelName& name,
                   bool emulated) {
  const std::string& type = name.type;
  std::string stem = type;
  std::replace_if(stem.begin(), stem.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
  auto spirv = emulated ? runtime::read_file(folder / (stem + ".emulated.spv")) : std::nullopt;
  if (!spirv) spirv = runtime::read_file(folder / (stem + ".spv"));
  Module module;
  module.spirv = spirv.value_or("");
  if (!parse(module, name.constants)) {
    throw std::runtime_error("the SYCL kernel " + type + " is " + (spirv ? "damaged" : "missing") +
                             " in " + folder.u8string() + ". Install the package again.");
  }
  return module;
}

}  // namespace tdnn::sycl
