// The C interface of the launcher, the only library that links to a SYCL runtime. It is built once
// for each runtime ABI. No exception and no C++ library type crosses this boundary.
#pragma once

#include <cstddef>

namespace tdnn::launcher {

struct Session;  // a device and a context
struct Program;  // one kernel, compiled for a session's device

// Null for success. The text lasts until this thread's next call.
using Error = const char*;

struct DeviceFacts {
  const char* name;
  const char* driver;  // its interface and version
  void* own_queue;     // null if the session was opened on the caller's queue
  bool is_gpu;
  bool is_intel;
  bool has_half;
  bool has_xmx;
  int min_lanes;
  int n_cores;
  int threads_per_core;  // hardware threads, each of which runs a sub-group
  std::size_t local_bytes;
  std::size_t cache_bytes;
  std::size_t max_allocation_bytes;
};

struct Code {
  const char* bytes;
  std::size_t size;
  bool is_native;  // from native_code(), and not SPIR-V
  const char* entry_point;
  bool large_registers;
};

struct Launch {
  const Program* program;
  std::size_t n_groups;
  std::size_t n_threads;
  std::size_t local_bytes;
  const void* args;
  std::size_t args_bytes;
};

// A `queue` is the address of a sycl::queue. Null means the session's own, and the call then waits.
struct Interface {
  Error (*open)(void* queue, bool cpu, Session** session, DeviceFacts* facts);
  void (*close)(Session* session);

  Error (*load)(Session* session, const Code* code, Program** program);
  // The bytes last until this thread's next call.
  Error (*native_code)(const Program* program, const char** bytes, std::size_t* size);
  void (*unload)(Program* program);

  Error (*launch)(Session* session, void* queue, const Launch* launch);
  Error (*zero)(Session* session, void* queue, void* data, std::size_t bytes);

  Error (*allocate)(Session* session, std::size_t bytes, void** data);
  Error (*release)(Session* session, void* data);
  Error (*copy)(Session* session, void* queue, void* to, const void* from, std::size_t bytes);
  Error (*wait)(Session* session, void* queue);
  Error (*free_bytes)(Session* session, std::size_t* bytes);
};

}  // namespace tdnn::launcher

#ifdef _WIN32
#define TDNN_EXPORTED __declspec(dllexport)
#else
#define TDNN_EXPORTED __attribute__((visibility("default")))
#endif

extern "C" TDNN_EXPORTED const tdnn::launcher::Interface* tdnn_launcher();
