// The drivers' loaders on each system. The launcher is built apart from source/runtime.
#pragma once

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace tdnn::launcher {

#ifdef _WIN32

constexpr char kLevelZeroLoader[] = "ze_loader.dll", kOpenClLoader[] = "OpenCL.dll";

inline void* loaded_symbol(const char* library, const char* name) {
  const HMODULE handle = GetModuleHandleA(library);
  return handle ? reinterpret_cast<void*>(GetProcAddress(handle, name)) : nullptr;
}

#else

constexpr char kLevelZeroLoader[] = "libze_loader.so.1", kOpenClLoader[] = "libOpenCL.so.1";

inline void* loaded_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  return handle ? dlsym(handle, name) : nullptr;
}

#endif

}  // namespace tdnn::launcher
