#include "compare.h"

#include <algorithm>
#include <type_traits>

#include "reference.h"

namespace tdnn::test {
namespace {

struct Upstream {
  Floats dy, v, dy_first_order;  // empty if absent
};

struct Expected {
  Doubles y, ddy, dx, dv, dparams;
};

// A matrix of a call, which is float32 or has the batch's type.
Buffer draw_matrix(const Batch& batch, int n_columns, const Floats& values = {}) {
  const bool is_float32 = batch.dtype == DType::float32 || draw_int(0, 2) == 0;
  return {batch.n_rows, n_columns, values, is_float32 ? DType::float32 : batch.dtype};
}

template <class Spec>
Expected differentiate(const Spec& spec, const Batch& batch, const Upstream& up) {
  tape.resize(1);
  Jets params, inputs;
  for (float value : batch.params) params.emplace_back(leaf(value));
  for (std::size_t i = 0; i < batch.x.size(); ++i) {
    inputs.emplace_back(leaf(batch.x[i]), leaf(up.v.empty() ? 0 : up.v[i]));
  }
  const Index period = batch.x.size() / spec.n_inputs;
  const auto repeats = [&](Index row) {
    return double((batch.n_rows - row + period - 1) / period);
  };
  Expected e;
  Var total;
  for (Index row = 0; row < std::min(period, batch.n_rows); ++row) {
    const auto x = inputs.begin() + row * spec.n_inputs;
    for (const Jet& y : evaluate(spec, params, Jets(x, x + spec.n_inputs), batch.dtype)) {
      const std::size_t i = e.y.size();
      total = total + (up.v.empty() ? y.value : y.tangent) * (up.dy[i] * repeats(row));
      if (!up.dy_first_order.empty())
        total = total + y.value * (up.dy_first_order[i] * repeats(row));
      e.y.push_back(y.number());
      e.ddy.push_back(y.tangent.value);
    }
  }
  const Doubles of = gradients(total);
  for (const Jet& param : params) e.dparams.push_back(of[param.value.node]);
  for (Index i = 0; i < std::min(period, batch.n_rows) * spec.n_inputs; ++i) {
    e.dx.push_back(of[inputs[i].value.node] / repeats(i / spec.n_inputs));
    e.dv.push_back(of[inputs[i].tangent.node] / repeats(i / spec.n_inputs));
  }
  return e;
}

template <class Call>
void compare_backward(const Function<Call>& f, int n_inputs, int n_outputs, const Batch& batch,
                      const Upstream& up, const Expected& expected, bool all) {
  constexpr bool kNetwork = std::is_same_v<Call, NetworkBackward>;
  const bool second = !up.v.empty();
  const auto wanted = [&] { return all || draw_int(0, 1); };
  Buffer params(1, batch.params.size(), batch.params), dparams(1, batch.params.size());
  const auto matrix = [&](int n_columns, const Floats& values = {}) {
    return draw_matrix(batch, n_columns, values);
  };
  Buffer x = matrix(n_inputs, batch.x), v = matrix(n_inputs, up.v);
  Buffer dy = matrix(n_outputs, up.dy), first = matrix(n_outputs, up.dy_first_order);
  Buffer dx = matrix(n_inputs), dv = matrix(n_inputs), ddy = matrix(n_outputs);
  Call call;
  call.n_rows = batch.n_rows;
  call.params = params.data();
  call.x = x.matrix();
  call.v = v.matrix(second);
  call.dx = dx.matrix(wanted());
  call.dparams = wanted() ? dparams.data() : nullptr;
  call.ddy = ddy.matrix(second && wanted());
  call.dy = dy.matrix(kNetwork || call.dx.data || call.dparams);
  call.dy_first_order = first.matrix(!up.dy_first_order.empty());
  if constexpr (kNetwork) call.dv = dv.matrix(second && wanted());
  run_backward(f, call, batch.n_threads);

  const std::string order = second ? "second-order " : "";
  if (call.dx.data) check_close(order + "dx", dx.values(), expected.dx, tolerance(batch.dtype));
  if (call.ddy.data) check_close("ddy", ddy.values(), expected.ddy, tolerance(batch.dtype));
  if constexpr (kNetwork) {
    if (call.dv.data) check_close("dv", dv.values(), expected.dv, tolerance(batch.dtype));
  }
  if (!call.dparams) return;
  const Floats gradient = dparams.values();
  check_close(order + "dparams", gradient, expected.dparams, tolerance(batch.dtype));
  if (batch.n_threads == 1 || !all) return;
  run_backward(f, call, batch.n_threads);
  check(same_bits(gradient, dparams.values()), "the same call gave other bits");
}

template <class Spec, class Make>
void compare(const Spec& spec, int n_outputs, const Batch& batch, int n_kinds, Make make) {
  const std::string name = current_case + ", " + std::to_string(batch.n_rows) + " rows, " +
                           std::to_string(batch.n_threads) + " threads, ";
  const Index n_features = Index(batch.x.size()) / spec.n_inputs * n_outputs;
  Upstream up{draw_floats(n_features, -1, 1), {}, {}};
  // First order, second order, and second order with dy_first_order.
  for (int kind = 0; kind < n_kinds; ++kind) {
    if (kind == 1) up.v = draw_floats(batch.x.size(), -1, 1);
    if (kind == 2) up.dy_first_order = draw_floats(n_features, -9, 9);
    const Expected expected = differentiate(spec, batch, up);
    for (const auto& backend : backends(batch.dtype)) {
      current_case = name + backend->description();
      const auto f = make(*backend);
      if (kind == 0) {
        Buffer x = draw_matrix(batch, spec.n_inputs, batch.x), y = draw_matrix(batch, n_outputs);
        run_forward(*f, Forward{batch.n_rows, batch.params.data(), x.matrix(), y.matrix()},
                    batch.n_threads);
        check_close("y", y.values(), expected.y, tolerance(batch.dtype));
      }
      for (bool all : {true, false})
        compare_backward(*f, spec.n_inputs, n_outputs, batch, up, expected, all);
    }
  }
}

}  // namespace

void compare(const NetworkSpec& spec, const Batch& batch) {
  compare(spec, spec.n_outputs, batch, 3,
          [&](const Backend& backend) { return backend.network(spec, batch.dtype); });
}

void compare(const EncodingSpec& spec, const Batch& batch) {
  compare(spec, spec.n_outputs(), batch, spec.has_second_order() ? 3 : 1,
          [&](const Backend& backend) { return backend.encoding(spec, batch.dtype); });
}

std::string describe(const NetworkSpec& s) {
  std::string text = "network";
  for (int n : {s.n_inputs, s.n_outputs, s.width, s.n_hidden_layers, int(s.activation),
                int(s.output_activation), int(s.bias)}) {
    text += " " + std::to_string(n);
  }
  return text;
}

Floats draw_params(const NetworkSpec& spec) {
  const float gain = spec.activation == Activation::exponential ? 0.5f : 1.5f;
  const float bound = gain / std::sqrt(float(std::max(spec.width, spec.padded_inputs())));
  return draw_floats(spec.n_params(), -bound, bound);
}

EncodingPart make_grid(int n_inputs, int n_features, int n_levels, unsigned max_entries,
                       Interpolation interpolation, bool tiled) {
  EncodingPart grid;
  grid.kind = EncodingKind::grid;
  grid.n_inputs = n_inputs;
  grid.count = n_features;
  grid.interpolation = interpolation;
  Index first_entry = 0;
  for (float scale = 2.5f; int(grid.levels.size()) < n_levels; scale *= 2.3f) {
    const double resolution = std::ceil(scale) + 1, n_cells = std::pow(resolution, n_inputs);
    const auto n_entries = unsigned(std::min<double>(std::ceil(n_cells / 8) * 8, max_entries));
    grid.levels.push_back(
        {first_entry, scale, unsigned(resolution), n_entries, !tiled && n_entries < n_cells});
    first_entry += n_entries;
  }
  return grid;
}

EncodingSpec concatenate(int n_inputs, std::vector<EncodingPart> parts) {
  EncodingSpec spec{n_inputs, {}};
  for (EncodingPart& part : parts) {
    part.first_output = spec.n_outputs();
    part.first_param = spec.n_params();
    spec.parts.push_back(part);
  }
  return spec;
}

}  // namespace tdnn::test
