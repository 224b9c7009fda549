#include "cuda/dry_run.h"

#include <algorithm>

#include "cuda/compiler.h"
#include "runtime/idle_kernel.h"
#include "runtime/loading_device.h"

namespace tdnn::cuda {
namespace {

constexpr int kRegistersPerCore = 1 << 16;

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
        limits_(find_card(std::to_string(architecture), "architecture")),
        report_(std::move(report)) {
    info_ = compiler_.device_info("dry run");
    limits_.write_to(info_);
  }

  void zero(void*, std::size_t, void*) override {}

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    const auto [cubin, log] = compiler_.compile(name, shape.n_threads);
    const int n_registers = figure(log, "registers");
    const int n_groups =
        std::min(limits_.groups_per_core(shape, info_),
                 kRegistersPerCore / ((n_registers + 7) / 8 * 8 * shape.n_threads));
    report_({name.type, shape.n_threads, shape.local_bytes, n_registers,
             figure(log, "bytes spill stores") + figure(log, "bytes spill loads"),
             figure(log, "bytes stack frame"), n_groups, cubin});
    return std::make_unique<runtime::IdleKernel>(n_groups);
  }

  Compiler compiler_;
  CardLimits limits_;
  std::function<void(const KernelReport&)> report_;
};

}  // namespace

std::shared_ptr<gpu::Device> make_dry_run_device(const std::string& nvrtc, int architecture,
                                                 std::function<void(const KernelReport&)> report) {
  return std::make_shared<Device>(nvrtc, architecture, std::move(report));
}

}  // namespace tdnn::cuda
