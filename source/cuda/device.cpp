#include "cuda/device.h"

#include <limits>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "runtime/loading_device.h"

namespace tdnn::cuda {
namespace {

// Lets this thread load a module while a stream is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  ~RelaxedCapture() { driver().exchange_capture_mode(&mode_); }

 private:
  CaptureMode mode_ = relaxed_capture;
};

class Kernel final : public gpu::Kernel {
 public:
  Kernel(const Card& card, Handle function, const gpu::KernelShape& shape, int max_groups)
      : card_(card), function_(function), shape_(shape) {
    check(driver().occupancy(&groups_per_core_, function, shape.n_threads, shape.local_bytes),
          "compute a kernel's occupancy");
    groups_per_core_ = std::min(groups_per_core_, max_groups);
  }

  int groups_per_core() const override { return groups_per_core_; }

  void launch(Index n_groups, const void* args, std::size_t, void* stream) const override {
    if (n_groups <= 0) return;
    if (n_groups > std::numeric_limits<int>::max()) {
      throw std::invalid_argument("a launch takes under 2^31 work-groups, got " +
                                  std::to_string(n_groups));
    }
    const CurrentContext context(card_);
    void* arguments[] = {const_cast<void*>(args)};
    check(driver().launch(function_, n_groups, 1, 1, shape_.n_threads, 1, 1, shape_.local_bytes,
                          stream, arguments, nullptr),
          "launch a kernel");
  }

 private:
  Card card_;
  Handle function_;
  gpu::KernelShape shape_;
  int groups_per_core_ = 0;
};

int architecture_to_use(const Card& card, const CardLimits* older) {
  const int own = card.attribute(capability_major) * 10 + card.attribute(capability_minor);
  if (!older) return own;
  if (older->architecture > own ||
      older->max_local_bytes > card.attribute(shared_bytes_per_block_opt_in)) {
    throw Unavailable(
        "TINY_DPCPP_NN_ARCH names a card that can do more than this one, which is sm_" +
        std::to_string(own) + ". Unset it.");
  }
  return older->architecture;
}

class Device final : public runtime::LoadingDevice {
 public:
  Device(const CudaOptions& options, const Settings& settings)
      : card_(options.device),
        older_card_(settings.older_card),
        compiler_(options.nvrtc, architecture_to_use(card_, older_card_), settings) {
    char name[256] = "";
    check(driver().device_name(name, sizeof(name), card_.device), "query the device");
    info_ = compiler_.device_info(name);
    info_.n_cores = card_.attribute(multiprocessor_count);
    info_.max_local_bytes = card_.attribute(shared_bytes_per_block_opt_in);
    info_.core_local_bytes = card_.attribute(shared_bytes_per_multiprocessor);
    info_.cache_bytes = card_.attribute(l2_cache_bytes);
    if (older_card_) older_card_->write_to(info_);
    if (settings.policy == gpu::Policy::intel) info_.cache_bytes = kArcCacheBytes;
    info_.is_tuned_for =
        settings.policy == gpu::Policy::nvidia && architecture_to_use(card_, older_card_) == 90;
  }

  void compile(const gpu::KernelName& name, const gpu::KernelShape& shape) override {
    image(name, shape);
  }

  void zero(void* data, std::size_t bytes, void* stream) override {
    if (bytes == 0) return;
    const CurrentContext context(card_);
    check(driver().fill(data, 0, bytes, stream), "clear memory");
  }

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    const std::string& compiled = image(name, shape);
    const CurrentContext context(card_);
    const RelaxedCapture capture;
    const Handle function =
        functions_.get({name.type, name.constants}, [&] { return load_function(name, compiled); });
    const int max_groups =
        older_card_ ? older_card_->groups_per_core(shape, info_) : std::numeric_limits<int>::max();
    return std::make_unique<Kernel>(card_, function, shape, max_groups);
  }

  const std::string& image(const gpu::KernelName& name, const gpu::KernelShape& shape) const {
    return images_.get({name.type, name.constants},
                       [&] { return compiler_.compile(name, shape.n_threads).image; });
  }

  Handle load_function(const gpu::KernelName& name, const std::string& image) const {
    const Driver& api = driver();
    Handle module = nullptr, function = nullptr;
    int static_bytes = 0;
    check(api.load_module(&module, image.c_str()), "load a kernel");
    check(api.get_function(&function, module, entry_point(name).c_str()), "find a kernel");
    check(api.function_attribute(&static_bytes, static_shared_bytes, function), "query a kernel");
    check(api.set_function_attribute(function, max_dynamic_shared_bytes,
                                     info_.max_local_bytes - static_bytes),
          "reserve shared memory");
    return function;
  }

  Card card_;
  const CardLimits* older_card_;
  Compiler compiler_;
  using Key = std::pair<std::string, std::vector<int>>;
  gpu::Memo<Key, std::string> images_;
  gpu::Memo<Key, Handle> functions_;
};

}  // namespace

std::shared_ptr<gpu::Device> open_device(const CudaOptions& options) {
  static std::mutex mutex;
  static std::map<std::tuple<int, std::string, bool, gpu::Policy, const CardLimits*>,
                  std::shared_ptr<Device>>
      devices;
  const Settings settings = Settings::from_environment();
  const std::lock_guard lock(mutex);
  auto& device = devices[{options.device, options.nvrtc, settings.portable, settings.policy,
                          settings.older_card}];
  if (!device) device = std::make_shared<Device>(options, settings);
  return device;
}

}  // namespace tdnn::cuda
