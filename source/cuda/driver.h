// The CUDA driver, opened at run time. Its functions are declared here, to need no toolkit.
#pragma once

#include <cstddef>

namespace tdnn::cuda {

using Status = int;
using Handle = void*;  // a context, module, function or stream

enum Attribute : int {
  multiprocessor_count = 16,
  l2_cache_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes_per_multiprocessor = 81,
  shared_bytes_per_block_opt_in = 97,
};
enum FunctionAttribute : int { static_shared_bytes = 1, max_dynamic_shared_bytes = 8 };
enum CaptureMode : int { relaxed_capture = 2 };

struct Driver {
  Status (*init)(unsigned flags);
  Status (*error_string)(Status status, const char** text);
  Status (*get_device)(int* device, int ordinal);
  Status (*device_name)(char* name, int size, int device);
  Status (*device_attribute)(int* value, Attribute attribute, int device);

  Status (*retain_primary_context)(Handle* context, int device);
  Status (*current_context)(Handle* context);
  Status (*push_context)(Handle context);
  Status (*pop_context)(Handle* context);
  Status (*exchange_capture_mode)(CaptureMode* mode);

  Status (*load_module)(Handle* module, const void* image);
  Status (*get_function)(Handle* function, Handle module, const char* name);
  Status (*function_attribute)(int* value, FunctionAttribute attribute, Handle function);
  Status (*set_function_attribute)(Handle function, FunctionAttribute attribute, int value);
  Status (*occupancy)(int* n_blocks, Handle function, int n_threads, std::size_t shared_bytes);
  Status (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Handle stream, void** arguments, void** extra);

  Status (*allocate)(void** data, std::size_t bytes);
  Status (*release)(void* data);
  Status (*memory_info)(std::size_t* free_bytes, std::size_t* total_bytes);
  Status (*fill)(void* data, unsigned char value, std::size_t bytes, Handle stream);
  Status (*copy)(void* to, const void* from, std::size_t bytes, Handle stream);
  Status (*wait)(Handle stream);
};

// Throws Unavailable if there is no working driver.
const Driver& driver();

// Throws std::runtime_error unless `status` is success. `action` completes "could not ...".
void check(Status status, const char* action);

// A device, and its primary context, which torch uses too. The context is never released.
struct Card {
  explicit Card(int ordinal);
  int attribute(Attribute attribute) const;

  int device = 0;
  Handle context = nullptr;
};

// Makes a card's context current on this thread, then puts back the one before.
class CurrentContext {
 public:
  explicit CurrentContext(const Card& card);
  CurrentContext(const CurrentContext&) = delete;
  ~CurrentContext();

 private:
  bool pushed_;
};

}  // namespace tdnn::cuda
