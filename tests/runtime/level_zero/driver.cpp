// A Level Zero driver with two GPUs that compute nothing. It prints the calls that matter.
// write_tables.py adds a stub, which succeeds, for every other function.
//
// MOCK_LANES is the smallest sub-group size, and MOCK_DPAS=1 gives the GPUs XMX.

#include <level_zero/ze_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr ze_result_t kDone = ZE_RESULT_SUCCESS;
constexpr char kBinary[] = "machine code";
char the_driver, the_devices[2];

int setting(const char* name) { return std::atoi(std::getenv(name)); }

template <class Handle>
ze_result_t create(Handle* handle) {
  *handle = static_cast<Handle>(std::malloc(1));
  return kDone;
}

// Clears a structure, other than its type and its chain of extensions.
template <class Properties>
Properties& cleared(Properties* properties) {
  return *properties = {properties->stype, properties->pNext};
}

}  // namespace

#define CREATES(name, ...) \
  ze_result_t name(__VA_ARGS__* handle) { return create(handle); }

extern "C" {

CREATES(zeContextCreate, ze_driver_handle_t, const ze_context_desc_t*, ze_context_handle_t)
CREATES(zeCommandListCreateImmediate, ze_context_handle_t, ze_device_handle_t,
        const ze_command_queue_desc_t*, ze_command_list_handle_t)
CREATES(zeCommandListCreate, ze_context_handle_t, ze_device_handle_t, const ze_command_list_desc_t*,
        ze_command_list_handle_t)
CREATES(zeCommandQueueCreate, ze_context_handle_t, ze_device_handle_t,
        const ze_command_queue_desc_t*, ze_command_queue_handle_t)
CREATES(zeEventPoolCreate, ze_context_handle_t, const ze_event_pool_desc_t*, uint32_t,
        ze_device_handle_t*, ze_event_pool_handle_t)
CREATES(zeEventCreate, ze_event_pool_handle_t, const ze_event_desc_t*, ze_event_handle_t)
CREATES(zeFenceCreate, ze_command_queue_handle_t, const ze_fence_desc_t*, ze_fence_handle_t)
CREATES(zeKernelCreate, ze_module_handle_t, const ze_kernel_desc_t*, ze_kernel_handle_t)

ze_result_t zeDriverGet(uint32_t* count, ze_driver_handle_t* drivers) {
  *count = 1;
  if (drivers) *drivers = reinterpret_cast<ze_driver_handle_t>(&the_driver);
  return kDone;
}

ze_result_t zeDriverGetApiVersion(ze_driver_handle_t, ze_api_version_t* version) {
  *version = ZE_API_VERSION_1_3;
  return kDone;
}

ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t, const char*, void**) {
  return ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

ze_result_t zeDriverGetExtensionProperties(ze_driver_handle_t, uint32_t* count,
                                           ze_driver_extension_properties_t* extensions) {
  *count = 1;
  if (extensions) *extensions = {ZE_GLOBAL_OFFSET_EXP_NAME, ZE_GLOBAL_OFFSET_EXP_VERSION_1_0};
  return kDone;
}

ze_result_t zeDeviceGet(ze_driver_handle_t, uint32_t* count, ze_device_handle_t* devices) {
  *count = sizeof(the_devices);
  for (uint32_t i = 0; devices && i < *count; i++) {
    devices[i] = reinterpret_cast<ze_device_handle_t>(the_devices + i);
  }
  return kDone;
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t, ze_device_properties_t* result) {
  auto& properties = cleared(result);
  properties.type = ZE_DEVICE_TYPE_GPU;
  properties.vendorId = 0x8086;
  properties.numSlices = properties.numSubslicesPerSlice = 4;
  properties.numEUsPerSubslice = properties.numThreadsPerEU = 8;
  std::strcpy(properties.name, "Mock GPU");
  return kDone;
}

ze_result_t zeDeviceGetComputeProperties(ze_device_handle_t,
                                         ze_device_compute_properties_t* result) {
  auto& properties = cleared(result);
  properties.maxTotalGroupSize = properties.maxGroupSizeX = 1024;
  properties.maxGroupSizeY = properties.maxGroupSizeZ = 1024;
  properties.maxGroupCountX = properties.maxGroupCountY = properties.maxGroupCountZ = ~0u;
  properties.maxSharedLocalMemory = setting("MOCK_LANES") * 8192;
  properties.numSubGroupSizes = 2;
  properties.subGroupSizes[0] = setting("MOCK_LANES");
  properties.subGroupSizes[1] = 32;
  return kDone;
}

ze_result_t zeDeviceGetModuleProperties(ze_device_handle_t, ze_device_module_properties_t* result) {
  struct DotProducts : ze_base_properties_t {
    uint32_t flags;
  };
  cleared(result).flags = ZE_DEVICE_MODULE_FLAG_FP16;
  auto* next = static_cast<DotProducts*>(result->pNext);
  if (next && next->stype == 0x30013) next->flags = 1 | setting("MOCK_DPAS") << 1;
  return kDone;
}

ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t, uint32_t* count,
                                                   ze_command_queue_group_properties_t* groups) {
  *count = 1;
  if (!groups) return kDone;
  cleared(groups).flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
  groups->numQueues = 1;
  groups->maxMemoryFillPatternSize = 128;
  return kDone;
}

ze_result_t zeModuleCreate(ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t* module,
                           ze_module_handle_t* handle, ze_module_build_log_handle_t*) {
  const bool is_native = module->format == ZE_MODULE_FORMAT_NATIVE;
  const char* start = is_native ? kBinary : "\x03\x02\x23\x07";
  if (module->stype != ZE_STRUCTURE_TYPE_MODULE_DESC ||
      std::memcmp(module->pInputModule, start, 4)) {
    return ZE_RESULT_ERROR_INVALID_ARGUMENT;
  }
  std::printf("module %s %s\n", is_native ? "native" : "SPIR-V", module->pBuildFlags);
  return create(handle);
}

ze_result_t zeModuleGetNativeBinary(ze_module_handle_t, size_t* size, uint8_t* bytes) {
  *size = sizeof(kBinary);
  if (bytes) std::memcpy(bytes, kBinary, *size);
  return kDone;
}

// A second release of either would abort the process.
ze_result_t zeModuleDestroy(ze_module_handle_t module) {
  std::free(module);
  return kDone;
}
ze_result_t zeKernelDestroy(ze_kernel_handle_t kernel) {
  std::free(kernel);
  return kDone;
}

ze_result_t zeKernelGetProperties(ze_kernel_handle_t, ze_kernel_properties_t* properties) {
  cleared(properties).numKernelArgs = 2;
  return kDone;
}

ze_result_t zeKernelGetName(ze_kernel_handle_t, size_t* size, char* name) {
  *size = sizeof("kernel");
  if (name) std::strcpy(name, "kernel");
  return kDone;
}

ze_result_t zeEventHostSynchronize(ze_event_handle_t, uint64_t) {
  std::puts("wait");
  return kDone;
}

ze_result_t zeKernelSetIndirectAccess(ze_kernel_handle_t, ze_kernel_indirect_access_flags_t flags) {
  if (flags & ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE) std::puts("indirect access");
  return kDone;
}

ze_result_t zeKernelSetArgumentValue(ze_kernel_handle_t, uint32_t index, size_t,
                                     const void* value) {
  std::printf("argument %u %s\n", index, value ? "by value" : "local");
  return kDone;
}

ze_result_t zeCommandListAppendLaunchKernel(ze_command_list_handle_t, ze_kernel_handle_t,
                                            const ze_group_count_t*, ze_event_handle_t, uint32_t,
                                            ze_event_handle_t*) {
  std::puts("launch");
  return kDone;
}

}  // extern "C"
