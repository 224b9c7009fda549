// Fits a curve with the installed C++ library, and fails unless the error falls a hundredfold.
//
//   train [cpu | sycl-cpu]
//
// Both of these back ends work on the host's memory. For a GPU, take memory from a tdnn::Queue.
#include <tiny_dpcpp_nn/cpu.h>
#include <tiny_dpcpp_nn/model.h>
#include <tiny_dpcpp_nn/sycl.h>

#include <cmath>
#include <cstdio>
#include <random>

namespace {

constexpr int kRows = 128, kSteps = 150;

struct alignas(64) WorkspaceLine {
  char bytes[64];
};

tdnn::ModelSpec frequencies_and_network() {
  tdnn::EncodingPart frequencies;
  frequencies.kind = tdnn::EncodingKind::frequency;
  frequencies.n_inputs = 1;
  frequencies.count = 4;
  tdnn::NetworkSpec network;
  network.n_inputs = frequencies.n_outputs();
  network.n_outputs = 1;
  network.width = 32;
  network.n_hidden_layers = 1;
  return {tdnn::EncodingSpec{1, {frequencies}}, network};
}

bool train(const tdnn::Backend& backend, tdnn::DType dtype) {
  const tdnn::Model model(backend, frequencies_and_network(), dtype);
  const tdnn::Index n = model.spec().n_params();
  std::vector<float> params(n), gradients(n), first_moments(n), second_moments(n);
  std::vector<int> steps(n);
  std::mt19937 random;
  for (float& value : params) value = std::uniform_real_distribution(-0.3f, 0.3f)(random);
  std::vector<float> x(kRows), y(kRows), dy(kRows);
  for (int i = 0; i < kRows; i++) x[i] = float(i) / kRows;

  tdnn::EncodedForward forward;
  tdnn::ModelBackward backward;
  forward.n_rows = backward.n_rows = kRows;
  forward.params = backward.params = params.data();
  forward.x = backward.x = {x.data(), 1};
  forward.y = {y.data(), 1};
  backward.dy = {dy.data(), 1};
  backward.dparams = gradients.data();
  tdnn::AdamStep adam{
      n,           n, params.data(), gradients.data(), first_moments.data(), second_moments.data(),
      steps.data()};
  adam.learning_rate = 0.01f;

  tdnn::Context context;
  const std::size_t bytes = std::max(model.workspace_bytes(forward, context.n_threads),
                                     model.workspace_bytes(backward, context.n_threads));
  std::vector<WorkspaceLine> workspace(bytes / sizeof(WorkspaceLine) + 1);
  context.workspace = workspace.data();

  float first_loss = 0, loss = 0;
  for (int step = 0; step < kSteps; step++) {
    model.forward(forward, context);
    loss = 0;
    for (int i = 0; i < kRows; i++) {
      const float error = y[i] - std::sin(10 * x[i] * x[i]);
      loss += error * error / kRows;
      dy[i] = 2 * error / kRows;
    }
    if (step == 0) first_loss = loss;
    model.backward(backward, context);
    backend.adam_step(adam, context);
  }
  std::printf("%s: the loss fell from %g to %g\n", backend.description().c_str(), first_loss, loss);
  return loss < first_loss / 100;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc > 1 ? argv[1] : "cpu";
  if (name == "cpu") return !train(*tdnn::make_cpu_backend(), tdnn::DType::float32);
  if (name != "sycl-cpu") throw std::invalid_argument("the back end must be cpu or sycl-cpu");
  tdnn::SyclOptions options;
  options.cpu = true;
  return !train(*tdnn::make_sycl_backend(options), tdnn::DType::float16);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
