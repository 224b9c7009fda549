#include "gpu/variants.h"

#include <list>

namespace tdnn::gpu {
namespace {

class Variant : public Device {
 public:
  Variant(std::shared_ptr<Device> device, const DeviceInfo& info)
      : device_(std::move(device)), info_(info) {}

  const DeviceInfo& info() const final { return info_; }
  const Kernel& kernel(const KernelName& name, const KernelShape& shape) override {
    return device_->kernel(name, shape);
  }
  void compile(const KernelName& name, const KernelShape& shape) final {
    device_->compile(name, shape);
  }
  void zero(void* data, std::size_t bytes, void* stream) override {
    device_->zero(data, bytes, stream);
  }

 protected:
  std::shared_ptr<Device> device_;
  DeviceInfo info_;
};

struct ListedKernel final : Kernel {
  ListedKernel(Launch planned, const std::function<void(Launch)>& observer)
      : planned(std::move(planned)), observer(observer) {}

  int groups_per_core() const override { return 1; }
  void launch(Index n_groups, const void* args, std::size_t args_bytes, void*) const override {
    observer({planned.device,
              planned.name,
              planned.shape,
              n_groups,
              {static_cast<const char*>(args), args_bytes}});
  }

  Launch planned;
  const std::function<void(Launch)>& observer;
};

class Listing final : public Variant {
 public:
  Listing(const std::shared_ptr<Device>& device, std::function<void(Launch)> observer)
      : Variant(device, device->info()), observer_(std::move(observer)) {}

  const Kernel& kernel(const KernelName& name, const KernelShape& shape) override {
    check_fit(name, shape, info_);
    const std::lock_guard lock(mutex_);
    return kernels_.emplace_back(Launch{device_, name, shape, 0, {}}, observer_);
  }
  void zero(void*, std::size_t, void*) override {}

 private:
  std::function<void(Launch)> observer_;
  std::mutex mutex_;
  std::list<ListedKernel> kernels_;
};

}  // namespace

std::shared_ptr<Device> with_info(std::shared_ptr<Device> device, const DeviceInfo& info) {
  return std::make_shared<Variant>(std::move(device), info);
}

std::shared_ptr<Device> listing(std::shared_ptr<Device> device,
                                std::function<void(Launch)> observer) {
  return std::make_shared<Listing>(device, std::move(observer));
}

}  // namespace tdnn::gpu
