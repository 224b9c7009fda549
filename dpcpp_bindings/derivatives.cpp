// The calls of derivatives.h.
#include "calls.h"

namespace tdnn::bindings {
namespace {

using ExpansionView = std::tuple<OptionalMatrix, OptionalMatrix, OptionalMatrix>;

class BoundDerivatives {
 public:
  BoundDerivatives(const Backend& backend, py::handle network, int dtype)
      : spec_(to_network(network)), derivatives_(backend.derivatives(spec_, to_dtype(dtype))) {}

  void forward(const VectorView& params, const ExpansionView& x, const ExpansionView& y, int order,
               int n_directions, Address stream, int n_threads, py::handle allocate) const {
    DerivativesForward call{make_call(params, x, order, n_directions), {}};
    call.y = checked(call, "y", y, spec_.n_outputs, true);
    run(*derivatives_, call, make_context(stream, n_threads), allocate);
  }

  void backward(const VectorView& params, const ExpansionView& x, const ExpansionView& dy,
                const ExpansionView& dx, const std::optional<VectorView>& dparams, int order,
                int n_directions, Address stream, int n_threads, py::handle allocate) const {
    DerivativesBackward call{make_call(params, x, order, n_directions), {}, {}};
    call.dy = checked(call, "dy", dy, spec_.n_outputs, false);
    call.dx = checked(call, "dx", dx, spec_.n_inputs, true);
    if (dparams) call.dparams = checked_vector("dparams", *dparams, spec_.n_params());
    run(*derivatives_, call, make_context(stream, n_threads), allocate);
  }

 private:
  DerivativesCall make_call(const VectorView& params, const ExpansionView& x, int order,
                            int n_directions) const {
    if (!std::get<0>(x)) refuse("x", "must have values");
    DerivativesCall call{std::get<1>(*std::get<0>(x)),
                         checked_vector("params", params, spec_.n_params()),
                         order,
                         n_directions,
                         {}};
    call.x = checked(call, "x", x, spec_.n_inputs, false);
    return call;
  }

  static Expansion checked(const DerivativesCall& call, const char* name,
                           const ExpansionView& views, Index n_values, bool is_output) {
    const auto matrix = [&](const OptionalMatrix& view, Index n_columns) {
      const MatrixRule rule{call.n_rows, n_columns, DType::float32};
      return is_output ? rule.output(name, view) : rule.input(name, view);
    };
    const auto& [values, first, second] = views;
    const Index n_columns = n_values * call.n_directions;
    return {matrix(values, n_values), matrix(first, n_columns), matrix(second, n_columns)};
  }

  NetworkSpec spec_;
  std::unique_ptr<Derivatives> derivatives_;
};

}  // namespace
}  // namespace tdnn::bindings

void bind_derivatives(pybind11::module_& module) {
  using namespace pybind11::literals;
  using tdnn::bindings::BoundDerivatives;
  pybind11::class_<BoundDerivatives>(module, "Derivatives")
      .def(pybind11::init<const tdnn::Backend&, pybind11::handle, int>(), "backend"_a, "network"_a,
           "dtype"_a)
      .def("forward", &BoundDerivatives::forward, "params"_a, "x"_a, "y"_a, "order"_a,
           "n_directions"_a, "stream"_a, "n_threads"_a, "allocate"_a)
      .def("backward", &BoundDerivatives::backward, "params"_a, "x"_a, "dy"_a, "dx"_a, "dparams"_a,
           "order"_a, "n_directions"_a, "stream"_a, "n_threads"_a, "allocate"_a);
}
