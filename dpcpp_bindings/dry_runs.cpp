// Devices that stand for GPUs which are not there, for tests and tools. A wheel leaves them out.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>

#include "cuda/compiler.h"
#include "gpu/variants.h"
#include "runtime/loading_device.h"
#include "sycl/device_info.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace tdnn {
namespace {

struct KernelReport {
  std::string type;
  int n_registers;
  int spill_bytes;  // stores and loads
  int stack_bytes;  // spills, and arrays that are indexed at run time
  int local_bytes;
  int groups_per_core;
  std::string cubin;
};

struct IdleKernel final : gpu::Kernel {
  explicit IdleKernel(int n_groups) : n_groups(n_groups) {}
  int groups_per_core() const override { return n_groups; }
  void launch(Index, const void*, std::size_t, void*) const override {}
  int n_groups;
};

// The number before `unit` in the assembler's log, whose figures follow its warnings.
int figure(const std::string& log, const std::string& unit) {
  const std::size_t end = log.rfind(" " + unit);
  if (end == std::string::npos) throw std::runtime_error("no '" + unit + "' in the log: " + log);
  return std::stoi(log.substr(log.find_last_not_of("0123456789", end - 1) + 1));
}

// Compiles as for a card of cuda/cards.h, and reports each kernel that is loaded.
class AbsentCard final : public runtime::LoadingDevice {
 public:
  AbsentCard(const std::string& nvrtc, int architecture, std::function<void(KernelReport)> report)
      : compiler_(nvrtc, architecture, cuda::Settings::from_environment()),
        limits_(cuda::find_card(std::to_string(architecture), "architecture")),
        report_(std::move(report)) {
    info_ = compiler_.device_info("dry run");
    limits_.write_to(info_);
    if (info_.policy == gpu::Policy::intel) info_.cache_bytes = cuda::kArcCacheBytes;
    info_.is_gpu = false;
  }

  void compile(const gpu::KernelName& name, const gpu::KernelShape& shape) override {
    compiler_.compile(name, shape.n_threads);
  }
  void zero(void*, std::size_t, void*) override {}

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName& name,
                                    const gpu::KernelShape& shape) override {
    constexpr int kRegistersPerCore = 1 << 16;
    const auto [cubin, log] = compiler_.compile(name, shape.n_threads);
    const int n_registers = figure(log, "registers");
    const int n_groups =
        std::min(limits_.groups_per_core(shape, info_),
                 kRegistersPerCore / ((n_registers + 7) / 8 * 8 * shape.n_threads));
    report_({name.type, n_registers,
             figure(log, "bytes spill stores") + figure(log, "bytes spill loads"),
             figure(log, "bytes stack frame"), shape.local_bytes, n_groups, cubin});
    return std::make_unique<IdleKernel>(n_groups);
  }

  cuda::Compiler compiler_;
  cuda::CardLimits limits_;
  std::function<void(KernelReport)> report_;
};

// Plans as an Arc A770 (`variant` xmx8), an Arc B580 (xmx16) or a Meteor Lake (plain).
class AbsentArc final : public runtime::LoadingDevice {
 public:
  explicit AbsentArc(const std::string& variant) {
    launcher::DeviceFacts facts{};
    facts.name = "dry run";
    facts.driver = "no driver";
    facts.is_gpu = facts.is_intel = facts.has_half = true;
    facts.has_xmx = variant != "plain";
    facts.min_lanes = variant == "xmx16" ? 16 : 8;
    facts.n_cores = variant == "xmx8" ? 32 : facts.has_xmx ? 20 : 8;
    facts.threads_per_core = variant == "xmx16" ? 64 : 128;
    facts.local_bytes = variant == "xmx16" ? 128 << 10 : 64 << 10;
    facts.cache_bytes = facts.has_xmx ? 16 << 20 : 4 << 20;
    info_ = sycl::device_info(facts, variant);
  }

  void compile(const gpu::KernelName&, const gpu::KernelShape&) override {}
  void zero(void*, std::size_t, void*) override {}

 private:
  std::unique_ptr<gpu::Kernel> load(const gpu::KernelName&, const gpu::KernelShape&) override {
    return std::make_unique<IdleKernel>(1);
  }
};

}  // namespace
}  // namespace tdnn

void bind_dry_runs(py::module_& module) {
  using namespace tdnn;
  py::class_<KernelReport>(module, "CudaKernelReport")
      .def_readonly("type", &KernelReport::type)
      .def_readonly("n_registers", &KernelReport::n_registers)
      .def_readonly("spill_bytes", &KernelReport::spill_bytes)
      .def_readonly("stack_bytes", &KernelReport::stack_bytes)
      .def_readonly("local_bytes", &KernelReport::local_bytes)
      .def_readonly("groups_per_core", &KernelReport::groups_per_core)
      .def_property_readonly("cubin",
                             [](const KernelReport& self) { return py::bytes(self.cubin); });
  module.def(
      "cuda_dry_run",
      [](const std::string& nvrtc, int architecture, std::function<void(KernelReport)> report) {
        return gpu::make_backend(
            std::make_shared<AbsentCard>(nvrtc, architecture, std::move(report)));
      },
      "nvrtc"_a, "architecture"_a, "report"_a);
  module.def(
      "sycl_dry_run",
      [](const std::string& variant) {
        return gpu::make_backend(std::make_shared<AbsentArc>(variant));
      },
      "variant"_a);
  module.def(
      "misreporting",
      [](const Backend& backend, int n_cores, Index cache_bytes) {
        const auto device = gpu::device_of(backend);
        if (!device) throw std::invalid_argument("the CPU back end has no launches to plan");
        gpu::DeviceInfo info = device->info();
        info.description += ", " + std::to_string(n_cores) + "/" + std::to_string(cache_bytes);
        info.n_cores = n_cores;
        info.cache_bytes = cache_bytes;
        return gpu::make_backend(gpu::with_info(device, info));
      },
      "backend"_a, "n_cores"_a, "cache_bytes"_a, "The same GPU, planned for with these figures.");
}
