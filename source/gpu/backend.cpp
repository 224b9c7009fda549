#include "gpu/functions.h"

namespace tdnn::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  std::string description() const override { return device_->info().description; }
  std::unique_ptr<Network> network(const NetworkSpec& spec, DType dtype) const override {
    return make_network(device_, spec, dtype);
  }
  std::unique_ptr<Encoding> encoding(const EncodingSpec& spec, DType dtype) const override {
    return make_encoding(device_, spec, dtype);
  }
  std::unique_ptr<EncodedNetwork> encoded_network(const EncodingSpec& encoding,
                                                  const NetworkSpec& network,
                                                  DType dtype) const override {
    return make_encoded_network(device_, encoding, network, dtype);
  }
  void adam_step(const AdamStep& step, const Context& context) const override {
    gpu::adam_step(*device_, step, context.stream);
  }

 private:
  std::shared_ptr<Device> device_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device) {
  return std::make_unique<GpuBackend>(std::move(device));
}

}  // namespace tdnn::gpu
