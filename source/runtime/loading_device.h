// The part of a gpu::Device that CUDA and SYCL share: each kernel is loaded once, by any thread.
#pragma once

#include <cstdio>
#include <tuple>

#include "gpu/device.h"
#include "runtime/system.h"
#include "runtime/wait_notice.h"

namespace tdnn::runtime {

class LoadingDevice : public gpu::Device {
 public:
  const gpu::DeviceInfo& info() const final { return info_; }

  const gpu::Kernel& kernel(const gpu::KernelName& name, const gpu::KernelShape& shape) final {
    gpu::check_fit(name, shape, info_);
    const Key key{name.type, name.constants, shape.n_threads, shape.local_bytes,
                  shape.large_registers};
    return *kernels_.get(key, [&] {
      // Before the driver sees the kernel, in case it crashes.
      const std::string trace = environment("TINY_DPCPP_NN_TRACE");
      if (trace == "1" || trace == "2") {
        std::fprintf(stderr, "tiny_dpcpp_nn: loading %s\n", name.type.c_str());
      }
      if (trace == "2" && !name.plan.empty()) std::fprintf(stderr, "  %s\n", name.plan.c_str());
      const WaitNotice notice("still compiling " + name.type.substr(0, name.type.find('<')) +
                              " for " + info_.description + ". Later runs take it from the cache.");
      return load(name, shape);
    });
  }

 protected:
  // Several threads may call this at once, for different kernels.
  virtual std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                            const gpu::KernelShape& shape) = 0;

  gpu::DeviceInfo info_;

 private:
  using Key = std::tuple<std::string, std::vector<int>, int, int, bool>;
  gpu::Memo<Key, std::unique_ptr<gpu::Kernel>> kernels_;
};

}  // namespace tdnn::runtime
