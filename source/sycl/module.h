// One kernel's SPIR-V, from the folder that the build wrote.
#pragma once

#include <filesystem>
#include <string>

namespace tdnn::sycl {

struct Module {
  std::string spirv;
  std::string entry_point;
  int n_threads = 0;
  int n_lanes = 0;
};

// With `emulated`, a kernel that has an XMX step comes with that step emulated.
Module read_module(const std::filesystem::path& folder, const std::string& type, bool emulated);

}  // namespace tdnn::sycl
