// One kernel's SPIR-V, from the folder that the build wrote.
#pragma once

#include <filesystem>
#include <string>

#include "gpu/device.h"

namespace tdnn::sycl {

struct Module {
  std::string spirv;
  std::string entry_point;
  int n_threads = 0;
  int n_lanes = 0;
};

// The name's constants are written into the code, which every driver and the disk cache then see.
// With `emulated`, a kernel that has an XMX step comes with that step emulated.
Module read_module(const std::filesystem::path& folder, const gpu::KernelName& name, bool emulated);

}  // namespace tdnn::sycl
