#include "gpu/functions.h"
#include "gpu/network/backward.h"
#include "gpu/network/forward.h"

namespace tdnn::gpu {
namespace {

class GpuNetwork final : public Network {
 public:
  explicit GpuNetwork(const NetworkLayout& layout) : forward_(layout), backward_(layout) {}

  std::size_t workspace_bytes(const Forward&, int) const override {
    return forward_.workspace_bytes();
  }
  std::size_t workspace_bytes(const NetworkBackward& call, int) const override {
    return backward_.workspace_bytes(call);
  }
  void forward(const Forward& call, const Context& context) const override {
    forward_.launch(call, context);
  }
  void backward(const NetworkBackward& call, const Context& context) const override {
    backward_.launch(call, context);
  }

 private:
  ForwardPass forward_;
  BackwardPass backward_;
};

}  // namespace

std::unique_ptr<Network> make_network(std::shared_ptr<Device> device, const NetworkSpec& spec,
                                      DType dtype) {
  return std::make_unique<GpuNetwork>(NetworkLayout(std::move(device), spec, dtype));
}

}  // namespace tdnn::gpu
