// SYCL has no stable call that takes SPIR-V or gives machine code, so the launcher asks the driver
// beneath it and wraps the result. The drivers' functions are declared here, to need no SDK.
#pragma once

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <sycl/backend.hpp>
#include <sycl/kernel_bundle.hpp>

#include "launcher.h"
#include "loaders.h"

namespace tdnn::launcher {

struct Program {
  sycl::kernel kernel;
  std::shared_ptr<void> module;  // the driver's handle
  // The runtime sets a driver's kernel's arguments and then submits it, with no lock of its own.
  mutable std::mutex launching = {};
};

// A function of a driver's loader that the SYCL runtime has already opened.
template <class Function>
Function* driver_function(const char* library, const char* name) {
  void* address = loaded_symbol(library, name);
  if (!address) throw std::runtime_error(std::string(name) + " was not found in " + library);
  return reinterpret_cast<Function*>(address);
}

inline void check(int status, const char* call, const std::string& log = "") {
  if (status == 0) return;
  throw std::runtime_error(std::string(call) + " failed with status " + std::to_string(status) +
                           (log.empty() ? "" : ":\n" + log));
}

}  // namespace tdnn::launcher
