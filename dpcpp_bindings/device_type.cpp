// Two changes to torch.device for the redirect of `run`. Python cannot change that type, and
// torch's compilers would not know another in its place.

#include <pybind11/pybind11.h>

#include <stdexcept>
#include <utility>

namespace py = pybind11;
using namespace pybind11::literals;

namespace {

newfunc construct;
richcmpfunc compare;
PyObject* rename_device;

py::object owned(PyObject* object) { return py::reinterpret_steal<py::object>(object); }

PyObject* construct_as_cuda(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  PyObject* only = PyTuple_Size(args) == 1 ? PyTuple_GetItem(args, 0) : nullptr;
  if (!only || !PyIndex_Check(only) || PyBool_Check(only)) return construct(type, args, keywords);
  const py::object named = owned(Py_BuildValue("(sO)", "cuda", only));
  return named ? construct(type, named.ptr(), keywords) : nullptr;
}

PyObject* compare_renamed(PyObject* a, PyObject* b, int operation) {
  if (Py_TYPE(a) != Py_TYPE(b) || owned(compare(a, b, Py_EQ)).ptr() == Py_True) {
    return compare(a, b, operation);
  }
  const py::object first = owned(PyObject_CallOneArg(rename_device, a));
  const py::object second = owned(first ? PyObject_CallOneArg(rename_device, b) : nullptr);
  return second ? compare(first.ptr(), second.ptr(), operation) : nullptr;
}

}  // namespace

void bind_device_type(py::module_& module) {
  module.def(
      "redirect_device_type",
      [](py::type device, py::function rename, bool numbers_are_cuda) {
        if (rename_device) throw std::runtime_error("torch.device is redirected already");
        auto* type = reinterpret_cast<PyTypeObject*>(device.ptr());
        rename_device = rename.release().ptr();
        compare = std::exchange(type->tp_richcompare, compare_renamed);
        if (numbers_are_cuda) construct = std::exchange(type->tp_new, construct_as_cuda);
      },
      "device"_a, "rename"_a, "numbers_are_cuda"_a,
      "Devices are compared after `rename`, and `device(0)` may mean cuda:0.");
}
