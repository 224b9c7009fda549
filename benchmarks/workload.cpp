#include "workload.h"

#include <algorithm>

namespace benchmark {
namespace {

constexpr int kCheckedBlocks = 32;  // of kPeriod rows each

// Stands in for memory in workspace_bytes(), which only asks whether a pointer is null.
alignas(64) float placeholder;

}  // namespace

std::unique_ptr<tdnn::Network> make_network(const Device& device, const Case& c) {
  tdnn::NetworkSpec spec;
  spec.n_inputs = spec.n_outputs = spec.width = c.width;
  spec.n_hidden_layers = c.depth;
  return device.backend->network(spec, c.dtype);
}

Workload::Workload(const Device& device, const tdnn::Network& network, const Case& c)
    : device_(device), network_(network), case_(c) {
  forward_.n_rows = backward_.n_rows = c.batch;
  forward_.params = backward_.params = backward_.dparams = &placeholder;
  forward_.x = forward_.y = backward_.x = backward_.dy = {&placeholder, c.width, c.dtype};
  context_.stream = device.queue->stream();
  context_.n_threads = device.n_threads;
}

std::size_t Workload::matrix_bytes() const {
  return case_.batch * case_.width * format(case_.dtype).bytes;
}

std::size_t Workload::workspace_bytes() const {
  const std::size_t forward = network_.workspace_bytes(forward_, context_.n_threads);
  if (case_.mode == Mode::inference) return forward;
  return std::max(forward, network_.workspace_bytes(backward_, context_.n_threads));
}

MemoryNeed Workload::memory_need() const {
  const int n_gradients = case_.mode == Mode::training;
  const std::size_t weights = (1 + n_gradients) * case_.n_weights() * sizeof(float);
  return {(2 + n_gradients) * matrix_bytes() + weights + workspace_bytes(),
          std::max(matrix_bytes(), workspace_bytes())};
}

void* Workload::allocate(std::size_t size, const Bytes& pattern) {
  if (size == 0) return nullptr;
  auto* data = static_cast<char*>(allocations_.emplace_back(device_.queue->allocate(size)).get());
  std::size_t filled = std::min(size, pattern.size());
  device_.queue->copy(data, pattern.data(), filled);
  for (; filled < size; filled *= 2) {
    device_.queue->copy(data + filled, data, std::min(filled, size - filled));
  }
  return data;
}

void Workload::upload(const Data& data) {
  const Bytes weights = encode(DType::float32, data.weights);
  const Bytes nans(4096, 0xff);  // so that a result left unwritten fails the check
  forward_.params = backward_.params = static_cast<float*>(allocate(weights.size(), weights));
  forward_.x.data = backward_.x.data = allocate(matrix_bytes(), encode(case_.dtype, data.x));
  forward_.y.data = allocate(matrix_bytes(), nans);
  if (case_.mode == Mode::training) {
    backward_.dy.data = allocate(matrix_bytes(), encode(case_.dtype, data.dy));
    backward_.dparams = static_cast<float*>(allocate(weights.size(), nans));
  }
  context_.workspace = allocate(workspace_bytes(), nans);
}

void Workload::launch() const {
  network_.forward(forward_, context_);
  if (case_.mode == Mode::training) network_.backward(backward_, context_);
}

Values Workload::download(const void* data, DType dtype, Index first, Index count) const {
  const int size = format(dtype).bytes;
  Bytes bytes(count * size);
  device_.queue->copy(bytes.data(), static_cast<const char*>(data) + first * size, bytes.size());
  return decode(dtype, bytes);
}

double Workload::error(const Results& expected) const {
  double worst = 0;
  if (case_.mode == Mode::training) {
    const Values dweights = download(backward_.dparams, DType::float32, 0, case_.n_weights());
    worst = relative_error(dweights, expected.dweights);
  }
  const Index n_rows = std::min(case_.batch, kPeriod);
  for (int block = 0; block < kCheckedBlocks; block++) {
    const Index first = (case_.batch - n_rows) * block / (kCheckedBlocks - 1) * case_.width;
    const Values y = download(forward_.y.data, case_.dtype, first, n_rows * case_.width);
    worst = std::max(worst, relative_error(y, expected.y, first));
  }
  return worst;
}

}  // namespace benchmark
