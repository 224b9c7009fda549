// Runs any operation on Python's arguments. tiny_dpcpp_nn._backends.operation is the other half.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstring>

#include "arguments.h"
#include "operations/arguments.h"
#include "operations/operation.h"
#include "runtime/system.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace tdnn::bindings {
namespace {

class PythonArguments final : public Arguments {
 public:
  PythonArguments(py::tuple values, py::handle device, py::handle view, py::handle allocate)
      : values_(std::move(values)), device_(device), view_(view), allocate_(allocate) {}

  py::tuple outputs() const {
    require(n_taken_ == values_.size(), "the operation got too many arguments");
    return py::tuple(outputs_);
  }

 private:
  py::object next(const char* name) {
    if (n_taken_ == values_.size()) refuse(name, "is missing");
    return values_[n_taken_++];
  }

  Array next_array(const char* name, Element element, Use use) override {
    const py::object value = next(name);
    if (value.is_none() && use == Use::optional) return {};
    const py::tuple view = view_(name, value, device_, int(element), use == Use::update);
    views_.append(view);
    Array array{nullptr, Element(view[2].cast<int>()), 1, {}};
    for (py::handle size : py::tuple(view[4])) array.shape.push_back(size.cast<Index>());
    if (!view[3].is_none()) {
      array.row_stride = view[3].cast<Index>();
    } else if (array.shape.size() > 1) {
      array.row_stride = array.shape[1];
    }
    array.data = checked_address(name, view[1].cast<Address>(), is_empty(array.shape), 1);
    return array;
  }

  template <class T>
  T next_number(const char* name, const char* kind) {
    const py::object value = next(name);
    try {
      return value.cast<T>();
    } catch (const py::cast_error&) {
      throw py::type_error(std::string(name) + " must be " + kind + ", but is " +
                           std::string(py::repr(value)));
    }
  }
  double next_float(const char* name) override { return next_number<double>(name, "a number"); }
  Index next_integer(const char* name) override { return next_number<Index>(name, "an integer"); }

  void* new_output(Element element, const std::vector<Index>& shape, bool is_zeroed) override {
    const py::tuple made = allocate_(shape, device_, int(element), is_zeroed);
    outputs_.append(made[0]);
    return checked_address("a result", made[1].cast<Address>(), is_empty(shape), 1);
  }

  void omit_output() override { outputs_.append(py::none()); }

  static bool is_empty(const std::vector<Index>& shape) {
    return std::count(shape.begin(), shape.end(), 0) > 0;
  }

  py::tuple values_;
  py::handle device_, view_, allocate_;
  std::size_t n_taken_ = 0;
  py::list views_;  // they keep copies alive
  py::list outputs_;
};

py::tuple run_operation(const Backend& backend, std::string_view name, py::tuple values,
                        py::handle device, py::handle view, py::handle allocate, Address stream,
                        int n_threads) {
  OperationCall call(operation_type(name));
  PythonArguments arguments(std::move(values), device, view, allocate);
  call.type.describe(arguments, call);
  py::tuple outputs = arguments.outputs();
  {
    py::gil_scoped_release released;
    backend.run(call, {reinterpret_cast<void*>(stream), nullptr, std::max(1, n_threads)});
  }
  return outputs;
}

std::vector<std::string> operation_names() {
  std::vector<std::string> names;
  for (const OperationType& type : operation_types()) names.push_back(type.name);
  return names;
}

py::bytes settings() { return runtime::variables_named("TINY_DPCPP_NN_"); }

}  // namespace
}  // namespace tdnn::bindings

void bind_operations(py::module_& module) {
  using namespace tdnn::bindings;
  module.def("run_operation", &run_operation, "backend"_a, "name"_a, "arguments"_a, "device"_a,
             "view"_a, "allocate"_a, "stream"_a, "n_threads"_a,
             "`view` and `allocate` are array_view and new_array of _backends.tensors.");
  module.def("operation_names", &operation_names);
  module.def("settings", &settings,
             "The package's environment variables, in far less time than os.environ takes.");
}
