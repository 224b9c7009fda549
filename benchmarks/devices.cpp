#include "devices.h"

#include <cstdio>
#include <cstring>
#include <fstream>
#include <limits>
#include <new>

#include "tiny_dpcpp_nn/cpu.h"
#include "tiny_dpcpp_nn/cuda.h"
#include "tiny_dpcpp_nn/sycl.h"

namespace benchmark {
namespace {

class HostQueue : public tdnn::Queue {
 public:
  std::unique_ptr<tdnn::Backend> backend() const override { return tdnn::make_cpu_backend(); }
  void* stream() const override { return nullptr; }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return {operator new(bytes, kAlignment), [](void* data) { operator delete(data, kAlignment); }};
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void wait() override {}
  std::size_t free_bytes() const override {
    std::ifstream meminfo("/proc/meminfo");
    for (std::string line; std::getline(meminfo, line);) {
      std::size_t kib;
      if (std::sscanf(line.c_str(), "MemAvailable: %zu", &kib) == 1) return kib * 1024;
    }
    return max_allocation_bytes();
  }
  std::size_t max_allocation_bytes() const override {
    return std::numeric_limits<std::size_t>::max();
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
};

std::unique_ptr<tdnn::Queue> make_queue(const std::string& name, const Options& options) {
  if (name == "cpu") return std::make_unique<HostQueue>();
  if (name == "cuda") {
    tdnn::CudaOptions cuda;
    cuda.nvrtc = options.nvrtc;
    return tdnn::make_cuda_queue(cuda);
  }
  tdnn::SyclOptions sycl;
  sycl.cpu = name == "sycl-cpu";
  sycl.launcher = options.launcher;
  return tdnn::make_sycl_queue(sycl);
}

Device open(const std::string& name, const Options& options) {
  Device device{name, make_queue(name, options), nullptr, name == "cpu" ? options.n_threads : 1};
  device.backend = device.queue->backend();
  return device;
}

// SYCL falls back on its CPU device, where the kernels are far slower than the CPU back end's.
bool is_sycl_cpu(const Device& device, const Options& options) {
  try {
    return device.backend_name == "sycl" &&
           device.backend->description() == open("sycl-cpu", options).backend->description();
  } catch (const tdnn::Unavailable&) {
    return false;
  }
}

}  // namespace

Device open_device(const Options& options) {
  if (options.backend != "auto") return open(options.backend, options);
  for (const char* name : {"cuda", "sycl"}) {
    try {
      if (Device device = open(name, options); !is_sycl_cpu(device, options)) return device;
      std::fprintf(stderr, "Not using sycl: it finds no GPU.\n");
    } catch (const tdnn::Unavailable& error) {
      std::fprintf(stderr, "Not using %s: %s\n", name, error.what());
    }
  }
  return open("cpu", options);
}

}  // namespace benchmark
