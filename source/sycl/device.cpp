#include "sycl/device.h"

#include <algorithm>
#include <tuple>

#include "runtime/disk_cache.h"
#include "runtime/loading_device.h"
#include "runtime/system.h"
#include "sycl/device_info.h"
#include "sycl/module.h"

namespace tdnn::sycl {
namespace {

// A module, compiled by the driver or read back from the disk cache.
struct Program {
  Program(std::shared_ptr<const Session> opened, const Module& module, bool large_registers)
      : session(std::move(opened)), n_threads(module.n_threads), n_lanes(module.n_lanes) {
    const auto load = [&](const std::string& bytes, bool is_native) {
      const launcher::Code code{bytes.data(), bytes.size(), is_native, module.entry_point.c_str(),
                                large_registers};
      return session->api->load(session->handle, &code, &handle);
    };
    const std::string key = std::string(session->facts.name) + '\n' + session->facts.driver + '\n' +
                            runtime::digest(module.spirv) + (large_registers ? " large" : "");
    // A driver may refuse an entry: two models of GPU can share a name.
    if (const auto cached = runtime::read_cache(key); cached && !load(*cached, true)) return;
    check(load(module.spirv, false));
    const char* bytes = nullptr;
    std::size_t size = 0;
    if (!session->api->native_code(handle, &bytes, &size) && size > 0) {
      runtime::write_cache(key, {bytes, size});
    }
  }
  Program(const Program&) = delete;
  ~Program() { session->api->unload(handle); }

  std::shared_ptr<const Session> session;
  launcher::Program* handle = nullptr;
  int n_threads;
  int n_lanes;
};

class Kernel final : public gpu::Kernel {
 public:
  Kernel(std::shared_ptr<const Program> program, int local_bytes, int groups_per_core)
      : program_(std::move(program)),
        local_bytes_(local_bytes),
        groups_per_core_(groups_per_core) {}

  int groups_per_core() const override { return groups_per_core_; }

  void launch(Index n_groups, const void* args, std::size_t args_bytes,
              void* stream) const override {
    if (n_groups <= 0) return;
    const launcher::Launch launch{program_->handle,
                                  static_cast<std::size_t>(n_groups),
                                  static_cast<std::size_t>(program_->n_threads),
                                  local_bytes_,
                                  args,
                                  args_bytes};
    const Session& session = *program_->session;
    check(session.api->launch(session.handle, stream, &launch));
  }

 private:
  std::shared_ptr<const Program> program_;
  std::size_t local_bytes_;
  int groups_per_core_;
};

class Device final : public runtime::LoadingDevice {
 public:
  Device(std::shared_ptr<const Session> session, const SyclOptions& options)
      : session_(std::move(session)) {
    info_ = device_info(session_->facts, runtime::environment("TINY_DPCPP_NN_SYCL_VARIANT"));
    if (options.max_launch_work > 0) info_.max_launch_work = options.max_launch_work;
  }

  void zero(void* data, std::size_t bytes, void* stream) override {
    if (bytes > 0) check(session_->api->zero(session_->handle, stream, data, bytes));
  }

  void compile(const gpu::KernelName& name, const gpu::KernelShape& shape) override {
    program_for(name, shape);
  }

 private:
  // Only the GPUs with XMX have the large register file.
  bool has_large_registers(const gpu::KernelShape& shape) const {
    return shape.large_registers && session_->facts.has_xmx;
  }

  std::shared_ptr<const Program> program_for(const gpu::KernelName& name,
                                             const gpu::KernelShape& shape) const {
    return programs_.get({name.type, name.constants, has_large_registers(shape)}, [&] {
      const Module module = read_module(session_->folder, name, !session_->facts.is_gpu);
      try {
        return std::make_shared<const Program>(session_, module, has_large_registers(shape));
      } catch (const std::runtime_error& error) {
        throw std::runtime_error("cannot compile " + name.type + ": " + error.what());
      }
    });
  }

  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    const auto program = program_for(name, shape);
    if (program->n_threads != shape.n_threads) {
      throw std::logic_error(name.type + " has " + std::to_string(program->n_threads) +
                             " threads, not " + std::to_string(shape.n_threads));
    }
    const int n_lanes =
        info_.sub_groups_per_core / (has_large_registers(shape) ? 2 : 1) * program->n_lanes;
    const int n_groups = std::min(n_lanes / shape.n_threads,
                                  info_.core_local_bytes / std::max(shape.local_bytes, 1));
    return std::make_unique<Kernel>(program, shape.local_bytes, std::max(n_groups, 1));
  }

  std::shared_ptr<const Session> session_;
  gpu::Memo<std::tuple<std::string, std::vector<int>, bool>, std::shared_ptr<const Program>>
      programs_;
};

}  // namespace

std::shared_ptr<gpu::Device> make_device(std::shared_ptr<const Session> session,
                                         const SyclOptions& options) {
  return std::make_shared<Device>(std::move(session), options);
}

}  // namespace tdnn::sycl
