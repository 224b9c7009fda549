// Opens the GPU back ends. tiny_dpcpp_nn._backends finds the libraries that these calls name.

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>

#include "cuda/dry_run.h"
#include "runtime/disk_cache.h"
#include "sycl/dry_run.h"
#include "tiny_dpcpp_nn/cuda.h"
#include "tiny_dpcpp_nn/sycl.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace {

using tdnn::cuda::KernelReport;
using tdnn::sycl::ObservedLaunch;
using Unlocked = py::call_guard<py::gil_scoped_release>;

void bind_cuda(py::module_& module) {
  module.def(
      "cuda_backend",
      [](int device, const std::string& nvrtc) { return tdnn::make_cuda_backend({device, nvrtc}); },
      "device"_a, "nvrtc"_a);

  py::class_<KernelReport>(module, "CudaKernelReport")
      .def_readonly("type", &KernelReport::type)
      .def_readonly("n_threads", &KernelReport::n_threads)
      .def_readonly("local_bytes", &KernelReport::local_bytes)
      .def_readonly("n_registers", &KernelReport::n_registers)
      .def_readonly("spill_bytes", &KernelReport::spill_bytes)
      .def_readonly("stack_bytes", &KernelReport::stack_bytes)
      .def_readonly("groups_per_core", &KernelReport::groups_per_core)
      .def_property_readonly("cubin",
                             [](const KernelReport& self) { return py::bytes(self.cubin); });
  module.def(
      "cuda_dry_run",
      [](const std::string& nvrtc, int architecture, std::function<void(KernelReport)> report) {
        return tdnn::gpu::make_backend(
            tdnn::cuda::make_dry_run_device(nvrtc, architecture, std::move(report)));
      },
      "nvrtc"_a, "architecture"_a, "report"_a);
}

void bind_sycl(py::module_& module) {
  py::class_<tdnn::Queue>(module, "SyclQueue")
      .def(py::init([](const std::string& launcher, std::uintptr_t queue, bool cpu,
                       double max_launch_work) {
             return tdnn::make_sycl_queue(
                 {reinterpret_cast<void*>(queue), cpu, launcher, max_launch_work});
           }),
           "launcher"_a, "queue"_a = 0, "cpu"_a = true, "max_launch_work"_a = 0,
           "On the sycl::queue at this address, or else on a new one, as tdnn::SyclOptions says.")
      .def("backend", &tdnn::Queue::backend)
      .def(
          "allocate",
          [](tdnn::Queue& self, std::size_t bytes) {
            using Memory = std::shared_ptr<void>;
            auto* memory = new Memory(self.allocate(bytes));
            const py::capsule owner(memory, [](void* kept) { delete static_cast<Memory*>(kept); });
            return py::make_tuple(reinterpret_cast<std::uintptr_t>(memory->get()), owner);
          },
          "The address of new device memory, and an object that keeps it.")
      .def("wait", &tdnn::Queue::wait, Unlocked())
      .def_property_readonly("address", [](const tdnn::Queue& self) {
        return reinterpret_cast<std::uintptr_t>(self.stream());
      });

  using Seen = const ObservedLaunch&;
  py::class_<ObservedLaunch>(module, "SyclLaunch")
      .def_property_readonly("type", [](Seen self) { return self.name.type; })
      .def_property_readonly("constants", [](Seen self) { return self.name.constants; })
      .def_property_readonly("n_threads", [](Seen self) { return self.shape.n_threads; })
      .def_property_readonly("local_bytes", [](Seen self) { return self.shape.local_bytes; })
      .def_property_readonly("large_registers",
                             [](Seen self) { return self.shape.large_registers; })
      .def_readonly("n_groups", &ObservedLaunch::n_groups)
      .def_property_readonly("args", [](Seen self) { return py::bytes(self.args); });
  module.def(
      "sycl_dry_run",
      [](const std::string& variant, tdnn::sycl::LaunchObserver observer) {
        return tdnn::gpu::make_backend(
            tdnn::sycl::make_dry_run_device(variant, std::move(observer)));
      },
      "variant"_a, "observer"_a);
}

void bind_cache(py::module_& module) {
  module.def("cache_folder", [] { return py::bytes(tdnn::runtime::cache_folder().u8string()); });
  module.def("read_cache", &tdnn::runtime::read_cache, "key"_a, Unlocked());
  module.def("write_cache", &tdnn::runtime::write_cache, "key"_a, "value"_a, Unlocked());
}

}  // namespace

void bind_gpu(py::module_& module) {
  bind_cuda(module);
  bind_sycl(module);
  bind_cache(module);
}
