// What the bindings of models and of derivatives share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "arguments.h"
#include "tiny_dpcpp_nn/derivatives.h"

namespace tdnn::bindings {

namespace py = pybind11;
using OptionalMatrix = std::optional<MatrixView>;

// Copies attributes of one of the Python specs, which have the same names as the C++ ones.
struct Fields {
  py::handle spec;

  template <class T>
  const Fields& operator()(const char* name, T& field) const {
    if constexpr (std::is_enum_v<T>) {
      field = T(spec.attr(name).cast<int>());
    } else {
      field = spec.attr(name).cast<T>();
    }
    return *this;
  }
};

inline NetworkSpec to_network(py::handle spec) {
  NetworkSpec network;
  const Fields read{spec};
  read("n_inputs", network.n_inputs)("n_outputs", network.n_outputs)("width", network.width);
  read("n_hidden_layers", network.n_hidden_layers)("bias", network.bias);
  read("activation", network.activation)("output_activation", network.output_activation);
  read("input_padding", network.input_padding)("skip_layers", network.skip_layers);
  read("softplus_beta", network.softplus_beta)("sine_omega", network.sine_omega);
  return network;
}

inline DType to_dtype(int code) {
  if (code < 0 || code > int(DType::bfloat16)) refuse("dtype", "must be 0, 1 or 2");
  return DType(code);
}

inline Context make_context(Address stream, int n_threads) {
  return {reinterpret_cast<void*>(stream), nullptr, std::max(1, n_threads)};
}

// `allocate(n_bytes)` returns an object with a data_ptr() method. It is dropped after the call, so
// on a GPU its memory must be reused in the order of the stream, as torch's is.
template <class Callee, class Call>
void run(const Callee& callee, const Call& call, Context context, py::handle allocate) {
  py::object workspace;
  if (const std::size_t n_bytes = callee.workspace_bytes(call, context.n_threads)) {
    workspace = allocate(n_bytes);
    const auto address = workspace.attr("data_ptr")().template cast<Address>();
    context.workspace = checked_address("the workspace", address, false, 64);
  }
  py::gil_scoped_release released;
  if constexpr (std::is_base_of_v<Forward, Call> || std::is_same_v<Call, DerivativesForward>) {
    callee.forward(call, context);
  } else {
    callee.backward(call, context);
  }
}

}  // namespace tdnn::bindings
