// Opens the GPU back ends. tiny_dpcpp_nn._backends finds the libraries that these calls name.

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>

#include "gpu/variants.h"
#include "operations/operation.h"
#include "runtime/disk_cache.h"
#include "tiny_dpcpp_nn/cuda.h"
#include "tiny_dpcpp_nn/sycl.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace {

namespace gpu = tdnn::gpu;
using Unlocked = py::call_guard<py::gil_scoped_release>;

void bind_cuda(py::module_& module) {
  module.def(
      "cuda_backend",
      [](int device, const std::string& nvrtc) { return tdnn::make_cuda_backend({device, nvrtc}); },
      "device"_a, "nvrtc"_a);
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
}

std::shared_ptr<gpu::Device> device_of(const tdnn::Backend& backend) {
  if (auto device = gpu::device_of(backend)) return device;
  throw std::invalid_argument("the CPU back end has no launches to plan");
}

void bind_plans(py::module_& module) {
  using gpu::Choices;
  py::class_<Choices>(module, "Choices")
      .def(
          py::init([](const tdnn::Backend& backend) { return device_of(backend)->info().choices; }),
          "backend"_a)
      .def_readwrite("gather_percent", &Choices::gather_percent)
      .def_readwrite("scatter_percent", &Choices::scatter_percent)
      .def_readwrite("local_gather", &Choices::local_gather)
      .def_readwrite("local_scatter", &Choices::local_scatter)
      .def_readwrite("columns", &Choices::columns)
      .def_readwrite("casts_table", &Choices::casts_table)
      .def_readwrite("fuses", &Choices::fuses)
      .def_readwrite("wide_backward", &Choices::wide_backward)
      .def_readwrite("local_backward", &Choices::local_backward)
      .def_readwrite("constant_sizes", &Choices::constant_sizes)
      .def_readwrite("groups_percent", &Choices::groups_percent)
      .def_readwrite("backward_percent", &Choices::backward_percent);

  using Seen = const gpu::Launch&;
  py::class_<gpu::Launch>(module, "Launch")
      .def_property_readonly("type", [](Seen self) { return self.name.type; })
      .def_property_readonly("constants", [](Seen self) { return self.name.constants; })
      .def_property_readonly("n_threads", [](Seen self) { return self.shape.n_threads; })
      .def_property_readonly("local_bytes", [](Seen self) { return self.shape.local_bytes; })
      .def_property_readonly("large_registers",
                             [](Seen self) { return self.shape.large_registers; })
      .def_readonly("n_groups", &gpu::Launch::n_groups)
      .def_property_readonly("args", [](Seen self) { return py::bytes(self.args); })
      .def("compile", [](Seen self) { self.device->compile(self.name, self.shape); }, Unlocked());

  using Given = const tdnn::Backend&;
  module.def(
      "with_choices",
      [](Given backend, const Choices& choices) {
        gpu::DeviceInfo info = device_of(backend)->info();
        info.choices = choices;
        return gpu::make_backend(gpu::with_info(device_of(backend), info));
      },
      "backend"_a, "choices"_a);
  module.def(
      "listing",
      [](Given backend, std::function<void(gpu::Launch)> observer) {
        return gpu::make_backend(gpu::listing(device_of(backend), std::move(observer)));
      },
      "backend"_a, "observer"_a,
      "A back end that gives each launch to `observer`, and runs nothing.");
  module.def(
      "operation_launches",
      [](Given backend) {
        std::vector<gpu::Launch> launches;
        for (const tdnn::OperationType& type : tdnn::operation_types()) {
          launches.push_back(
              {device_of(backend), {type.header, type.name}, {type.n_threads}, 0, {}});
        }
        return launches;
      },
      "backend"_a);
  module.def(
      "is_gpu",
      [](Given backend) { return gpu::device_of(backend) && device_of(backend)->info().is_gpu; },
      "backend"_a);
  module.def(
      "is_tuned_for", [](Given backend) { return device_of(backend)->info().is_tuned_for; },
      "backend"_a);
}

void bind_cache(py::module_& module) {
  module.def("cache_folder", [] { return py::bytes(tdnn::runtime::cache_folder().u8string()); });
  module.def("read_cache", &tdnn::runtime::read_cache, "key"_a, Unlocked());
  module.def("write_cache", &tdnn::runtime::write_cache, "key"_a, "value"_a, Unlocked());
}

}  // namespace

void bind_dry_runs(py::module_& module);

void bind_gpu(py::module_& module) {
  bind_cuda(module);
  bind_sycl(module);
  bind_plans(module);
  bind_cache(module);
#ifdef TDNN_DRY_RUNS
  bind_dry_runs(module);
#endif
}
