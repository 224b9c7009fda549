// The GPU implementations of the calls in backend.h, shared by SYCL and CUDA.
#pragma once

#include "gpu/device.h"
#include "tiny_dpcpp_nn/derivatives.h"

namespace tdnn::gpu {

std::unique_ptr<Network> make_network(std::shared_ptr<Device> device, const NetworkSpec& spec,
                                      DType dtype);
std::unique_ptr<Derivatives> make_derivatives(std::shared_ptr<Device> device,
                                              const NetworkSpec& spec, DType dtype);
std::unique_ptr<Encoding> make_encoding(std::shared_ptr<Device> device, const EncodingSpec& spec,
                                        DType dtype);
std::unique_ptr<EncodedNetwork> make_encoded_network(std::shared_ptr<Device> device,
                                                     const EncodingSpec& encoding,
                                                     const NetworkSpec& network, DType dtype);

}  // namespace tdnn::gpu
