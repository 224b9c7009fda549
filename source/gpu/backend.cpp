#include "gpu/functions.h"
#include "gpu/operations.h"

namespace tdnn::gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  const std::shared_ptr<Device>& device() const { return device_; }
  std::string description() const override { return device_->info().description; }
  bool has_networks(DType dtype) const override { return device_->info().multiplies(dtype); }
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
  std::unique_ptr<Derivatives> derivatives(const NetworkSpec& spec, DType dtype) const override {
    return make_derivatives(device_, spec, dtype);
  }
  void run(const OperationCall& call, const Context& context) const override {
    operations_.run(call, context.stream);
  }

 private:
  std::shared_ptr<Device> device_;
  OperationLauncher operations_{*device_};
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device) {
  return std::make_unique<GpuBackend>(std::move(device));
}

std::shared_ptr<Device> device_of(const Backend& backend) {
  const auto* gpu = dynamic_cast<const GpuBackend*>(&backend);
  return gpu ? gpu->device() : nullptr;
}

}  // namespace tdnn::gpu
