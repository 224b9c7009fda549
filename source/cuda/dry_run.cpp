#include "cuda/dry_run.h"

#include <algorithm>

#include "cuda/compiler.h"
#include "runtime/idle_kernel.h"
#include "runtime/loading_device.h"

namespace tdnn::cuda {
namespace {

struct Model {
  int architecture;
  int n_cores;
  int core_local_bytes;
  int threads_per_core;
  int cache_bytes;
};

constexpr Model kModels[] = {{80, 108, 164 << 10, 2048, 40 << 20},
                             {86, 82, 100 << 10, 1536, 6 << 20},
                             {89, 128, 100 << 10, 1536, 72 << 20},
                             {90, 132, 228 << 10, 2048, 50 << 20}};
constexpr int kReservedLocalBytes = 1024;  // for each work-group
constexpr int kRegistersPerCore = 1 << 16;

Model find_model(int architecture) {
  for (const Model& model : kModels) {
    if (model.architecture == architecture) return model;
  }
  throw std::invalid_argument("architecture must be 80, 86, 89 or 90, got " +
                              std::to_string(architecture));
}

// The number before `unit` in the assembler's log, whose figures follow its warnings.
int figure(const std::string& log, const std::string& unit) {
  const std::size_t end = log.rfind(" " + unit);
  if (end == std::string::npos) throw std::runtime_error("no '" + unit + "' in the log: " + log);
  return std::stoi(log.substr(log.find_last_not_of("0123456789", end - 1) + 1));
}

class Device final : public runtime::LoadingDevice {
 public:
  Device(const std::string& nvrtc, int architecture,
         std::function<void(const KernelReport&)> report)
      : compiler_(nvrtc, architecture, Settings::from_environment()),
        model_(find_model(architecture)),
        report_(std::move(report)) {
    info_ = compiler_.device_info("dry run");
    info_.n_cores = model_.n_cores;
    info_.max_local_bytes = model_.core_local_bytes - kReservedLocalBytes;
    info_.core_local_bytes = model_.core_local_bytes;
    info_.cache_bytes = model_.cache_bytes;
  }

  void zero(void*, std::size_t, void*) override {}

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    const auto [cubin, log] = compiler_.compile(name, shape.n_threads);
    const int n_registers = figure(log, "registers");
    const int n_groups =
        std::min({model_.threads_per_core / shape.n_threads,
                  kRegistersPerCore / ((n_registers + 7) / 8 * 8 * shape.n_threads),
                  model_.core_local_bytes / (shape.local_bytes + kReservedLocalBytes)});
    report_({name.type, shape.n_threads, shape.local_bytes, n_registers,
             figure(log, "bytes spill stores") + figure(log, "bytes spill loads"),
             figure(log, "bytes stack frame"), n_groups, cubin});
    return std::make_unique<runtime::IdleKernel>(n_groups);
  }

  Compiler compiler_;
  Model model_;
  std::function<void(const KernelReport&)> report_;
};

}  // namespace

std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& nvrtc, int architecture,
                                                 std::function<void(const KernelReport&)> report) {
  return std::make_shared<Device>(nvrtc, architecture, std::move(report));
}

}  // namespace tdnn::cuda
