// A network's outputs together with their derivatives, as physics-informed losses need them. The
// rules of backend.h hold, and every matrix is float32.
#pragma once

#include <initializer_list>

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn {

// Some values in each row, with their derivatives along a call's directions. For n values, `first`
// and `second` have n columns for direction 0, then n for direction 1, and so on. `second` holds
// pure second derivatives, and is absent in a call of order 1.
struct Expansion {
  Matrix values, first, second;
};

// If x.first is absent, direction i is input i. If x.second is absent, it is 0.
struct DerivativesCall {
  Index n_rows = 0;
  const float* params = nullptr;
  int order = 2;
  int n_directions = 0;
  Expansion x;
};

struct DerivativesForward : DerivativesCall {
  Expansion y;
};

// The gradients of <dy, y>. A part of dy that is absent is 0. The same call gives the same bits.
struct DerivativesBackward : DerivativesCall {
  Expansion dy;

  Expansion dx;
  float* dparams = nullptr;
};

class Derivatives {
 public:
  virtual ~Derivatives() = default;
  virtual std::size_t workspace_bytes(const DerivativesForward& call, int n_threads) const = 0;
  virtual std::size_t workspace_bytes(const DerivativesBackward& call, int n_threads) const = 0;
  virtual void forward(const DerivativesForward& call, const Context& context) const = 0;
  virtual void backward(const DerivativesBackward& call, const Context& context) const = 0;

 protected:
  // Throws std::invalid_argument if the call is malformed. `others` are its y, or its dy and dx.
  static void check(const DerivativesCall& call, int n_inputs,
                    std::initializer_list<Expansion> others);
};

}  // namespace tdnn
