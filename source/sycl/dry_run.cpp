#include "sycl/dry_run.h"

#include "runtime/idle_kernel.h"
#include "runtime/loading_device.h"
#include "sycl/device_info.h"

namespace tdnn::sycl {
namespace {

class Device final : public runtime::LoadingDevice {
 public:
  Device(const std::string& variant, KernelObserver observer) : observer_(std::move(observer)) {
    launcher::DeviceFacts facts{};
    facts.name = "dry run";
    facts.driver = "no driver";
    facts.is_gpu = facts.is_intel = facts.has_half = true;
    facts.has_xmx = variant != "plain";
    facts.min_lanes = variant == "xmx16" ? 16 : 8;
    facts.n_cores = variant == "xmx8" ? 32 : facts.has_xmx ? 20 : 8;
    facts.threads_per_core = variant == "xmx16" ? 64 : 128;
    facts.local_bytes = variant == "xmx16" ? 128 << 10 : 64 << 10;
    facts.cache_bytes = facts.has_xmx ? 16 << 20 : 4 << 20;
    info_ = device_info(facts, variant);
  }

  void zero(void*, std::size_t, void*) override {}

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    observer_(name.type, shape.n_threads, shape.local_bytes, shape.large_registers);
    return std::make_unique<runtime::IdleKernel>(1);
  }

  KernelObserver observer_;
};

}  // namespace

std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& variant,
                                                 KernelObserver observer) {
  return std::make_shared<Device>(variant, std::move(observer));
}

}  // namespace tdnn::sycl
