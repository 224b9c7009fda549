#include "cuda/driver.h"

#include "runtime/system.h"
#include "tiny_dpcpp_nn/backend.h"

namespace tdnn::cuda {
namespace {

std::string explain(const Driver& api, Status status) {
  const char* text = nullptr;
  api.error_string(status, &text);
  return text ? text : "error " + std::to_string(status);
}

Driver open_driver() {
  const std::string remedy = "Install NVIDIA's driver, and check that nvidia-smi lists the GPU.";
  const runtime::Library library(runtime::cuda_driver_name(), remedy);
  Driver api;
  library.bind(api.init, "cuInit");
  library.bind(api.error_string, "cuGetErrorString");
  library.bind(api.get_device, "cuDeviceGet");
  library.bind(api.device_name, "cuDeviceGetName");
  library.bind(api.device_attribute, "cuDeviceGetAttribute");
  library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(api.current_context, "cuCtxGetCurrent");
  library.bind(api.push_context, "cuCtxPushCurrent_v2");
  library.bind(api.pop_context, "cuCtxPopCurrent_v2");
  library.bind(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.bind(api.load_module, "cuModuleLoadData");
  library.bind(api.get_function, "cuModuleGetFunction");
  library.bind(api.function_attribute, "cuFuncGetAttribute");
  library.bind(api.set_function_attribute, "cuFuncSetAttribute");
  library.bind(api.occupancy, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  library.bind(api.launch, "cuLaunchKernel");
  library.bind(api.allocate, "cuMemAlloc_v2");
  library.bind(api.release, "cuMemFree_v2");
  library.bind(api.memory_info, "cuMemGetInfo_v2");
  library.bind(api.fill, "cuMemsetD8Async");
  library.bind(api.copy, "cuMemcpyAsync");
  library.bind(api.wait, "cuStreamSynchronize");
  if (const Status status = api.init(0)) {
    throw Unavailable("the CUDA driver did not start: " + explain(api, status) + ". " + remedy);
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void check(Status status, const char* action) {
  if (status == 0) return;
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           explain(driver(), status));
}

Card::Card(int ordinal) {
  Status status = driver().get_device(&device, ordinal);
  if (status == 0) status = driver().retain_primary_context(&context, device);
  if (status == 0) return;
  throw Unavailable("CUDA could not open device " + std::to_string(ordinal) + ": " +
                    explain(driver(), status) + ". Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
}

int Card::attribute(Attribute attribute) const {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device), "query the device");
  return value;
}

CurrentContext::CurrentContext(const Card& card) {
  Handle current = nullptr;
  check(driver().current_context(&current), "find this thread's context");
  pushed_ = current != card.context;
  if (pushed_) check(driver().push_context(card.context), "enter the device's context");
}

CurrentContext::~CurrentContext() {
  Handle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

}  // namespace tdnn::cuda
