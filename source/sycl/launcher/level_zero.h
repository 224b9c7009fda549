// Programs through Level Zero, which serves torch's xpu devices.
#pragma once

#include <cstdint>
#include <sycl/ext/oneapi/backend/level_zero.hpp>

#include "driver.h"

namespace tdnn::launcher::level_zero {

constexpr auto kBackend = sycl::backend::ext_oneapi_level_zero;

// The layouts and constants of Level Zero's specification.
struct ModuleDescription {
  int type = 0x1b;
  const void* next = nullptr;
  int is_native;
  std::size_t size;
  const char* bytes;
  const char* options;
  const void* constants = nullptr;
};
struct KernelDescription {
  int type = 0x1d;
  const void* next = nullptr;
  std::uint32_t flags = 0;
  const char* name;
};
struct DotProducts {
  int type = 0x30013;
  void* next = nullptr;
  std::uint32_t flags = 0;
};
struct ModuleProperties {
  int type = 0x5;
  DotProducts* next;
  std::uint32_t unused[11] = {};
};
constexpr std::uint32_t kDpas = 2;

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  return driver_function<int(Arguments...)>(kLevelZeroLoader, name)(arguments...);
}

// The runtime knows only the GPUs older than itself, and drivers before 24.05 leave `flags` at 0.
inline bool has_xmx(const sycl::device& device) {
  DotProducts products;
  ModuleProperties properties;
  properties.next = &products;
  call("zeDeviceGetModuleProperties", sycl::get_native<kBackend>(device), &properties);
  return products.flags ? products.flags & kDpas : device.has(sycl::aspect::ext_intel_matrix);
}

// Level Zero gives text and binaries in two calls: the size, then the bytes.
inline std::string fetch(const char* name, void* handle) {
  std::size_t size = 0;
  check(call(name, handle, &size, static_cast<char*>(nullptr)), name);
  std::string bytes(size, '\0');
  check(call(name, handle, &size, bytes.data()), name);
  return bytes;
}

inline Program load(const sycl::context& context, const sycl::device& device, const Code& code) {
  std::string options = "-ze-opt-greater-than-4GB-buffer-required";
  if (code.large_registers) options += " -ze-opt-large-register-file";
  ModuleDescription description;
  description.is_native = code.is_native;
  description.size = code.size;
  description.bytes = code.bytes;
  description.options = options.c_str();

  ze_module_handle_t module = nullptr;
  void* log = nullptr;
  const int status = call("zeModuleCreate", sycl::get_native<kBackend>(context),
                          sycl::get_native<kBackend>(device), &description, &module, &log);
  const std::string text = status != 0 && log ? fetch("zeModuleBuildLogGetString", log) : "";
  if (log) call("zeModuleBuildLogDestroy", log);
  check(status, "zeModuleCreate", text);

  constexpr auto kTransfer = sycl::ext::oneapi::level_zero::ownership::transfer;
  const auto bundle = sycl::make_kernel_bundle<kBackend, sycl::bundle_state::executable>(
      {module, kTransfer}, context);
  KernelDescription kernel_description;
  kernel_description.name = code.entry_point;
  ze_kernel_handle_t kernel = nullptr;
  check(call("zeKernelCreate", module, &kernel_description, &kernel), "zeKernelCreate");
  // make_kernel also turns on indirect access, which the pointers inside Args need.
  return {sycl::make_kernel<kBackend>({bundle, kernel, kTransfer}, context),
          {module, [bundle](void*) {}}};  // the bundle owns the module
}

inline std::string native_code(const Program& program) {
  return fetch("zeModuleGetNativeBinary", program.module.get());
}

}  // namespace tdnn::launcher::level_zero
