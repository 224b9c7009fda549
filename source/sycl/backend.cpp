#include <algorithm>

#include "sycl/device.h"

namespace tdnn {
namespace {

class SyclQueue final : public Queue {
 public:
  explicit SyclQueue(const SyclOptions& options)
      : session_(std::make_shared<sycl::Session>(options)),
        device_(sycl::make_device(session_, options)),
        stream_(options.queue ? options.queue : session_->facts.own_queue) {}

  std::unique_ptr<Backend> backend() const override { return gpu::make_backend(device_); }
  void* stream() const override { return stream_; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* data = nullptr;
    sycl::check(session_->api->allocate(session_->handle, std::max<std::size_t>(bytes, 1), &data));
    // Unlike CUDA, SYCL frees memory that queued kernels still use.
    return {data, [session = session_, stream = stream_](void* address) {
              session->api->wait(session->handle, stream);
              session->api->release(session->handle, address);
            }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    sycl::check(session_->api->copy(session_->handle, stream_, to, from, bytes));
    wait();
  }

  void wait() override { sycl::check(session_->api->wait(session_->handle, stream_)); }

  std::size_t free_bytes() const override {
    std::size_t bytes = 0;
    sycl::check(session_->api->free_bytes(session_->handle, &bytes));
    return bytes;
  }

  std::size_t max_allocation_bytes() const override { return session_->facts.max_allocation_bytes; }

 private:
  std::shared_ptr<const sycl::Session> session_;
  std::shared_ptr<gpu::Device> device_;
  void* stream_;
};

}  // namespace

std::unique_ptr<Backend> make_sycl_backend(const SyclOptions& options) {
  return SyclQueue(options).backend();
}

std::unique_ptr<Queue> make_sycl_queue(const SyclOptions& options) {
  return std::make_unique<SyclQueue>(options);
}

}  // namespace tdnn
