#include "sycl/dry_run.h"

#include "runtime/loading_device.h"
#include "sycl/device_info.h"

namespace tdnn::sycl {
namespace {

class Kernel final : public gpu::Kernel {
 public:
  Kernel(gpu::KernelName name, gpu::KernelShape shape, int groups_per_core,
         const LaunchObserver& observer)
      : name_(std::move(name)),
        shape_(shape),
        groups_per_core_(groups_per_core),
        observer_(observer) {}

  int groups_per_core() const override { return groups_per_core_; }

  void launch(Index n_groups, const void* args, std::size_t args_bytes, void*) const override {
    observer_({name_, shape_, n_groups, {static_cast<const char*>(args), args_bytes}});
  }

 private:
  gpu::KernelName name_;
  gpu::KernelShape shape_;
  int groups_per_core_;
  const LaunchObserver& observer_;
};

class Device final : public runtime::LoadingDevice {
 public:
  Device(const std::string& variant, LaunchObserver observer) : observer_(std::move(observer)) {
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
    return std::make_unique<Kernel>(name, shape, 1, observer_);
  }

  LaunchObserver observer_;
};

}  // namespace

std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& variant,
                                                 LaunchObserver observer) {
  return std::make_shared<Device>(variant, std::move(observer));
}

}  // namespace tdnn::sycl
