#include "tiny_dpcpp_nn/model.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "placeholder.h"

namespace tdnn {
namespace {

constexpr std::size_t kBufferAlignment = 256;

std::size_t buffer_bytes(Index n_rows, Index stride, DType dtype) {
  const std::size_t bytes = std::size_t(n_rows * stride) * (dtype == DType::float32 ? 4 : 2);
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

// Finds the workspace that Runner needs for the same steps.
class Measurer {
 public:
  explicit Measurer(int n_threads) : n_threads_(n_threads) {}

  Matrix buffer(Index n_rows, Index stride, DType dtype) {
    held_ += buffer_bytes(n_rows, stride, dtype);
    return {placeholder(), stride, dtype};
  }
  template <class Callee, class Call>
  void run(const Callee& callee, const Call& call) {
    peak_ = std::max(peak_, held_ + callee.workspace_bytes(call, n_threads_));
  }
  template <class Callee, class Step>
  void run(const Callee& callee, const Forward& call, Step) {
    run(callee, call);
  }
  std::size_t peak() const { return peak_; }

 private:
  int n_threads_;
  std::size_t held_ = 0, peak_ = 0;
};

// Cuts buffers from the front of the workspace, and lends each step the rest.
class Runner {
 public:
  explicit Runner(const Context& context) : context_(context) {}

  Matrix buffer(Index n_rows, Index stride, DType dtype) {
    if (n_rows == 0) return {placeholder(), stride, dtype};
    char* data = static_cast<char*>(context_.workspace);
    context_.workspace = data + buffer_bytes(n_rows, stride, dtype);
    return {data, stride, dtype};
  }
  template <class Callee, class Call>
  void run(const Callee& callee, const Call& call) {
    if constexpr (std::is_base_of_v<Forward, Call>) {
      callee.forward(call, context_);
    } else {
      callee.backward(call, context_);
    }
  }
  // Calls step(context) in place of that call, whose workspace is enough for it.
  template <class Callee, class Step>
  void run(const Callee&, const Forward&, Step step) {
    step(context_);
  }

 private:
  Context context_;
};

bool has_curvature(Activation activation) {
  return activation != Activation::none && activation != Activation::relu &&
         activation != Activation::leaky_relu;
}

bool has_curvature(const NetworkSpec& network) {
  return has_curvature(network.output_activation) ||
         (network.n_hidden_layers > 0 && has_curvature(network.activation));
}

}  // namespace

int ModelSpec::n_inputs() const { return encoding ? encoding->n_inputs : network->n_inputs; }
int ModelSpec::n_outputs() const { return network ? network->n_outputs : encoding->n_outputs(); }
int ModelSpec::n_features() const { return encoding && network ? network->n_inputs : 0; }

Index ModelSpec::n_params() const {
  return (network ? network->n_params() : 0) + (encoding ? encoding->n_params() : 0);
}

bool ModelSpec::has_second_order() const { return !encoding || encoding->has_second_order(); }

void ModelSpec::validate() const {
  if (!encoding && !network) throw std::invalid_argument("a model needs an encoding or a network");
  if (encoding) encoding->validate();
  if (network) network->validate();
  if (encoding && network && encoding->n_outputs() != network->n_inputs) {
    throw std::invalid_argument("the encoding gives " + std::to_string(encoding->n_outputs()) +
                                " features, but the network takes " +
                                std::to_string(network->n_inputs));
  }
}

Model::Model(const Backend& backend, ModelSpec spec, DType dtype)
    : spec_(std::move(spec)), dtype_(dtype) {
  spec_.validate();
  if (spec_.encoding) encoding_ = backend.encoding(*spec_.encoding, dtype);
  if (spec_.network) network_ = backend.network(*spec_.network, dtype);
  if (encoding_ && network_) {
    fused_ = backend.encoded_network(*spec_.encoding, *spec_.network, dtype);
  }
}

bool Model::keeps_features() const {
  if (!encoding_ || !network_) return false;
  return spec_.encoding->n_params() > 0 || !fused_ || !fused_->computes_formulas();
}

template <class Steps>
Matrix Model::encode(const EncodedForward& call, Steps& steps) const {
  Forward encoding = call;
  if (network_) {
    encoding.params += spec_.network->n_params();
    encoding.y =
        call.features.data ? call.features : steps.buffer(call.n_rows, feature_stride(), dtype_);
  }
  steps.run(*encoding_, encoding, [&](const Context& context) {
    encoding_->forward_with_slopes(encoding, call.slopes, context);
  });
  return encoding.y;
}

template <class Steps>
void Model::schedule(const EncodedForward& call, Steps& steps) const {
  if (fused_ && fused_->is_faster(call)) return steps.run(*fused_, call);
  const Matrix x = encoding_ ? encode(call, steps) : call.x;
  if (!network_) return;
  const Forward network{call.n_rows, call.params, x, call.y};
  steps.run(*network_, network, [&](const Context& context) {
    network_->forward_keeping(network, call.kept, context);
  });
}

template <class Steps>
void Model::schedule(const ModelBackward& call, Steps& steps) const {
  const bool second_order = call.v.data != nullptr;
  if (call.dy_first_order.data && !second_order) {
    throw std::invalid_argument("dy_first_order needs v");
  }
  NetworkBackward network{call, {}, call.dy_first_order, call.kept};
  EncodingBackward encoding{call, call.dy_first_order, call.slopes};
  if (!network_) return steps.run(*encoding_, encoding);
  if (!encoding_) return steps.run(*network_, network);
  if (fused_ && fused_->takes(call)) return steps.run(*fused_, call);
  if (fused_ && fused_->computes_formulas() && call.only_grids && call.features.data) {
    steps.run(*encoding_, Forward{},
              [&](const Context& context) { fused_->add_formulas(call, context); });
  }

  // What passes between the two is float32, so that it cannot underflow.
  const auto buffer = [&] { return steps.buffer(call.n_rows, feature_stride(), DType::float32); };
  const Index offset = spec_.network->n_params();
  encoding.params += offset;
  encoding.dparams = call.dparams && spec_.encoding->n_params() ? call.dparams + offset : nullptr;
  encoding.ddy = encoding.dy_first_order = {};
  const bool reaches_encoding = encoding.dx.data || encoding.dparams;

  network.x = call.features.data ? call.features
                                 : encode({{call.n_rows, call.params, call.x, {}}, {}}, steps);
  network.dx = {};
  if (second_order) {
    EncodingBackward tangent = encoding;
    tangent.dy = tangent.dx = {};
    tangent.dparams = nullptr;
    network.v = tangent.ddy = buffer();
    steps.run(*encoding_, tangent);
    if (reaches_encoding) {
      encoding.dy = network.dv = buffer();
      if (call.dy_first_order.data || has_curvature(*spec_.network)) {
        encoding.dy_first_order = network.dx = buffer();
      }
    }
  } else if (reaches_encoding) {
    encoding.dy = network.dx = buffer();
  }
  steps.run(*network_, network);
  if (reaches_encoding) steps.run(*encoding_, encoding);
}

std::size_t Model::workspace_bytes(const EncodedForward& call, int n_threads) const {
  Measurer steps(n_threads);
  schedule(call, steps);
  return steps.peak();
}

std::size_t Model::workspace_bytes(const ModelBackward& call, int n_threads) const {
  Measurer steps(n_threads);
  schedule(call, steps);
  return steps.peak();
}

void Model::forward(const EncodedForward& call, const Context& context) const {
  Runner steps(context);
  schedule(call, steps);
}

void Model::backward(const ModelBackward& call, const Context& context) const {
  Runner steps(context);
  schedule(call, steps);
}

}  // namespace tdnn
