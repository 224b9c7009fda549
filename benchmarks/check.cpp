#include "check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace benchmark {
namespace {

// The input of each layer, then the output.
std::vector<Values> forward_row(const Case& c, const Data& data, Index row) {
  const double* x = &data.x[row * c.width];
  std::vector<Values> activations{Values(x, x + c.width)};
  const double* weights = data.weights.data();
  for (int layer = 0; layer <= c.depth; layer++) {
    Values out(c.width);
    for (double& value : out) {
      const double sum =
          std::inner_product(weights, weights + c.width, activations[layer].data(), 0.);
      value = round_to(c.dtype, layer < c.depth ? std::max(sum, 0.) : sum);
      weights += c.width;
    }
    activations.push_back(std::move(out));
  }
  return activations;
}

void backward_row(const Case& c, const Data& data, Index row,
                  const std::vector<Values>& activations, Values& dweights) {
  const double n_repeats = (c.batch - row + kPeriod - 1) / kPeriod;
  const double* dy = &data.dy[row * c.width];
  Values dout(dy, dy + c.width);
  for (int layer = c.depth; layer >= 0; layer--) {
    const Values& in = activations[layer];
    Values din(c.width);
    for (int i = 0; i < c.width; i++) {
      const Index first = (Index(layer) * c.width + i) * c.width;
      for (int j = 0; j < c.width; j++) {
        dweights[first + j] += n_repeats * dout[i] * in[j];
        din[j] += in[j] > 0 ? dout[i] * data.weights[first + j] : 0;
      }
    }
    dout = std::move(din);
  }
}

}  // namespace

Data random_data(const Case& c) {
  std::mt19937 generator(1337);
  const auto uniform = [&](Index n, double low, double high) {
    std::uniform_real_distribution<double> distribution(low, high);
    Values values(n);
    for (double& value : values) value = round_to(c.dtype, distribution(generator));
    return values;
  };
  const double limit = std::sqrt(6. / c.width);  // keeps the activations' size through ReLU layers
  return {uniform(c.n_weights(), -limit, limit), uniform(kPeriod * c.width, -1, 1),
          uniform(kPeriod * c.width, -0.5, 1)};
}

Results expected_results(const Case& c, const Data& data) {
  Results results;
  if (c.mode == Mode::training) results.dweights.resize(c.n_weights());
  for (Index row = 0; row < std::min(c.batch, kPeriod); row++) {
    const std::vector<Values> activations = forward_row(c, data, row);
    results.y.insert(results.y.end(), activations.back().begin(), activations.back().end());
    if (c.mode == Mode::training) backward_row(c, data, row, activations, results.dweights);
  }
  return results;
}

double relative_error(const Values& actual, const Values& expected, Index first) {
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < actual.size(); i++) {
    const double value = expected[(first + i) % expected.size()];
    error += (actual[i] - value) * (actual[i] - value);
    norm += value * value;
  }
  return error == 0 ? 0 : std::isnan(error) ? INFINITY : std::sqrt(error / norm);
}

double tolerance(const Case& c) {
  const double at_depth_4 = c.dtype == DType::float32   ? 2e-3
                            : c.dtype == DType::float16 ? 1e-2
                                                        : 4e-2;
  return at_depth_4 * std::sqrt(std::max(1., c.depth / 4.));
}

}  // namespace benchmark
