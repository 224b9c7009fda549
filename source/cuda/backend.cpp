#include <algorithm>

#include "cuda/device.h"
#include "cuda/driver.h"

namespace tdnn {
namespace {

using cuda::check;
using cuda::CurrentContext;
using cuda::driver;

// Works on the default stream.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(const CudaOptions& options)
      : device_(cuda::open_device(options)), card_(options.device) {}

  std::unique_ptr<Backend> backend() const override { return gpu::make_backend(device_); }
  void* stream() const override { return nullptr; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const CurrentContext context(card_);
    void* data = nullptr;
    check(driver().allocate(&data, std::max<std::size_t>(bytes, 1)), "allocate memory");
    return {data, [card = card_](void* address) {
              driver().push_context(card.context);
              driver().release(address);
              cuda::Handle popped = nullptr;
              driver().pop_context(&popped);
            }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    const CurrentContext context(card_);
    check(driver().copy(to, from, bytes, stream()), "copy");
    wait();
  }

  void wait() override {
    const CurrentContext context(card_);
    check(driver().wait(stream()), "finish the queued work");
  }

  std::size_t free_bytes() const override {
    const CurrentContext context(card_);
    std::size_t free = 0, total = 0;
    check(driver().memory_info(&free, &total), "query memory");
    return free;
  }

  std::size_t max_allocation_bytes() const override { return free_bytes(); }

 private:
  std::shared_ptr<gpu::Device> device_;
  cuda::Card card_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return gpu::make_backend(cuda::open_device(options));
}

std::unique_ptr<Queue> make_cuda_queue(const CudaOptions& options) {
  return std::make_unique<CudaQueue>(options);
}

}  // namespace tdnn
