// One part of an encoding on a GPU.
#pragma once

#include "gpu/device.h"

namespace tdnn::gpu {

// The function <dy, f(x)> + <dy_tangent, J v>, of which either term may be absent. The pointers are
// to the part's own first column and parameter. n_rows is never 0.
struct PartCall {
  Index n_rows = 0;
  const float* params = nullptr;
  Matrix x;
  Matrix v;
  Matrix dy;
  Matrix dy_tangent;
  void* stream = nullptr;
  void* workspace = nullptr;
  Matrix slopes{};  // which forward writes, and the other passes read
  Matrix copy{};    // of the table in 16 bits, which forward then reads in its place
};

class Part {
 public:
  virtual ~Part() = default;

  virtual std::size_t forward_workspace_bytes(Index /*n_rows*/, DType /*y*/) const { return 0; }
  // Writes J v if the call has a v, and f(x) otherwise.
  virtual void forward(const PartCall& call, const Matrix& y) const = 0;

  // The values a row that PartCall::slopes holds.
  virtual Index n_slopes() const { return 0; }

  // False if the gradient with respect to x is known to be 0.
  virtual bool has_input_gradient() const = 0;
  virtual void input_gradient(const PartCall& call, const Matrix& dx, bool add) const = 0;

  virtual std::size_t gradient_workspace_bytes(bool /*deterministic*/) const { return 0; }
  virtual void parameter_gradient(const PartCall&, float* /*dparams*/,
                                  bool /*deterministic*/) const {}
};

// For every kind but the grid.
std::unique_ptr<Part> make_formula_part(std::shared_ptr<Device> device, const EncodingPart& spec);

}  // namespace tdnn::gpu
