// tiny_dpcpp_nn._native. Specs, addresses, sizes and a stream go in; nothing here knows torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "calls.h"
#include "tiny_dpcpp_nn/cpu.h"

namespace py = pybind11;
using namespace pybind11::literals;

void bind_derivatives(py::module_& module);
void bind_device_type(py::module_& module);
void bind_gpu(py::module_& module);
void bind_operations(py::module_& module);

namespace tdnn::bindings {
namespace {

GridLevel to_level(py::handle spec) {
  GridLevel level{};
  const Fields read{spec};
  read("first_entry", level.first_entry)("scale", level.scale)("resolution", level.resolution);
  read("n_entries", level.n_entries)("hashed", level.hashed);
  return level;
}

EncodingSpec to_encoding(py::handle spec) {
  EncodingSpec encoding;
  Fields{spec}("n_inputs", encoding.n_inputs);
  for (py::handle item : spec.attr("parts")) {
    EncodingPart part;
    const Fields read{item};
    read("kind", part.kind)("first_input", part.first_input)("n_inputs", part.n_inputs);
    read("count", part.count)("scale", part.scale)("offset", part.offset);
    read("interpolation", part.interpolation)("n_active_levels", part.n_active_levels);
    for (py::handle spec : item.attr("axes")) {
      InputAxis& axis = part.axes.emplace_back();
      Fields{spec}("input", axis.input)("low", axis.low)("factor", axis.factor);
    }
    for (py::handle level : item.attr("levels")) part.levels.push_back(to_level(level));
    part.first_output = encoding.n_outputs();
    part.first_param = encoding.n_params();
    encoding.parts.push_back(std::move(part));
  }
  return encoding;
}

std::unique_ptr<Model> make_model(const Backend& backend, py::handle encoding, py::handle network,
                                  int dtype) {
  ModelSpec spec;
  if (!encoding.is_none()) spec.encoding = to_encoding(encoding);
  if (!network.is_none()) spec.network = to_network(network);
  return std::make_unique<Model>(backend, std::move(spec), to_dtype(dtype));
}

void forward(const Model& model, const VectorView& params, const MatrixView& x, const MatrixView& y,
             const OptionalMatrix& features, Address stream, int n_threads, py::handle allocate) {
  EncodedForward call;
  call.n_rows = std::get<1>(x);
  const CallRules rules(model, call.n_rows);
  call.params = checked_vector("params", params, model.spec().n_params());
  call.x = rules.inputs.input("x", x);
  call.y = rules.outputs.output("y", y);
  set_kept(call, model, features);
  run(model, call, make_context(stream, n_threads), allocate);
}

void backward(const Model& model, const VectorView& params, const MatrixView& x,
              const OptionalMatrix& features, const MatrixView& dy, const OptionalMatrix& v,
              const OptionalMatrix& dy_first_order, const OptionalMatrix& dx,
              const std::optional<VectorView>& dparams, const OptionalMatrix& ddy,
              bool deterministic, Address stream, int n_threads, py::handle allocate) {
  if (ddy && !v) refuse("ddy", "needs v");
  ModelBackward call;
  call.n_rows = std::get<1>(x);
  const CallRules rules(model, call.n_rows);
  const Index n_params = model.spec().n_params();
  call.params = checked_vector("params", params, n_params);
  call.x = rules.inputs.input("x", x);
  set_kept(call, model, features);
  call.dy = rules.outputs.input("dy", dy);
  call.v = rules.inputs.input("v", v);
  call.dy_first_order = rules.outputs.input("dy_first_order", dy_first_order);
  call.dx = rules.inputs.output("dx", dx);
  call.ddy = rules.outputs.output("ddy", ddy);
  if (dparams && n_params) call.dparams = checked_vector("dparams", *dparams, n_params);
  call.deterministic = deterministic;
  if (!call.dx.data && !call.dparams && !call.ddy.data) return;
  run(model, call, make_context(stream, n_threads), allocate);
}

}  // namespace
}  // namespace tdnn::bindings

PYBIND11_MODULE(_native, module) {
  using namespace tdnn;
  py::register_exception<Unavailable>(module, "Unavailable", PyExc_RuntimeError);
  py::class_<Backend>(module, "Backend")
      .def("description", &Backend::description)
      .def(
          "has_networks",
          [](const Backend& self, int dtype) { return self.has_networks(DType(dtype)); }, "dtype"_a)
      .def(
          "matrix_unit",
          [](const Backend& self, int dtype) { return self.matrix_unit(DType(dtype)); }, "dtype"_a);
  py::class_<Model>(module, "Model")
      .def(py::init(&bindings::make_model), "backend"_a, "encoding"_a, "network"_a, "dtype"_a)
      .def("feature_stride", &Model::feature_stride)
      .def("keeps_features", &Model::keeps_features)
      .def("n_slopes", &Model::n_slopes)
      .def("n_kept", &Model::n_kept)
      .def("forward", &bindings::forward, "params"_a, "x"_a, "y"_a, "features"_a, "stream"_a,
           "n_threads"_a, "allocate"_a)
      .def("backward", &bindings::backward, "params"_a, "x"_a, "features"_a, "dy"_a, "v"_a,
           "dy_first_order"_a, "dx"_a, "dparams"_a, "ddy"_a, "deterministic"_a, "stream"_a,
           "n_threads"_a, "allocate"_a);
  module.def("make_cpu_backend", &make_cpu_backend);
  bind_derivatives(module);
  bind_device_type(module);
  bind_gpu(module);
  bind_operations(module);
}
