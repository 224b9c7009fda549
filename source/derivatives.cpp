#include "tiny_dpcpp_nn/derivatives.h"

namespace tdnn {
namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(std::string("in a call for derivatives, ") + rule);
}

void check_matrices(const Expansion& expansion, int order) {
  require(order == 2 || !expansion.second.data, "second derivatives need order 2");
  for (const Matrix& matrix : {expansion.values, expansion.first, expansion.second}) {
    require(!matrix.data || matrix.dtype == DType::float32, "every matrix must be float32");
  }
}

}  // namespace

void Derivatives::check(const DerivativesCall& call, int n_inputs,
                        std::initializer_list<Expansion> others) {
  require(call.n_rows >= 0, "n_rows must not be negative");
  require(call.order == 1 || call.order == 2, "order must be 1 or 2");
  require(call.n_directions >= 1, "n_directions must be positive");
  require(call.n_rows == 0 || (call.params && call.x.values.data),
          "params and x.values must be present");
  require(call.x.first.data || call.n_directions <= n_inputs,
          "n_directions may exceed n_inputs only if x.first is present");
  check_matrices(call.x, call.order);
  for (const Expansion& expansion : others) check_matrices(expansion, call.order);
}

std::unique_ptr<Derivatives> Backend::derivatives(const NetworkSpec&, DType) const {
  throw Unavailable(description() + " has no kernels for derivatives");
}

}  // namespace tdnn
