// What every back end offers: networks, encodings and an optimizer step on one device.
//
// The caller owns all memory and the stream. GPU calls only queue work. All objects may be used
// from several threads at once. Results are overwritten, never added to. A call of 0 rows is valid.
//
// Parameters and their gradients are float32. A Matrix is float32 or has the `dtype` that its
// network or encoding was made with.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include "tiny_dpcpp_nn/spec.h"

namespace tdnn {

// A back end cannot run here. The message gives the reason and the remedy.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Context {
  void* stream = nullptr;     // a CUstream, or the address of an in-order sycl::queue
  void* workspace = nullptr;  // workspace_bytes() bytes of any content, aligned to 64
  int n_threads = 1;          // for the CPU back end
};

// y = f(x, params).
struct Forward {
  Index n_rows = 0;
  const float* params = nullptr;
  Matrix x;
  Matrix y;
};

// First order, when `v` is absent: the gradients of <dy, f(x, params)>.
// Second order: the gradients of <dy, J v>, where J is the Jacobian of f with respect to x. That is
// the backward of the first-order dx, whose upstream gradient is v.
struct Backward {
  Index n_rows = 0;
  const float* params = nullptr;
  Matrix x;
  Matrix dy;
  Matrix v;

  Matrix dx;
  float* dparams = nullptr;
  Matrix ddy;  // second order: the gradient with respect to dy, which is J v

  bool deterministic = false;  // the same call must give the same bits
};

struct NetworkBackward : Backward {
  Matrix dv;  // second order: the gradient with respect to v, which is the first-order dx
  // Second order: adds <dy_first_order, f(x, params)> to the function. In float16 the two terms
  // share a scale, so results that only the smaller reaches lose precision beyond a ratio of about
  // 10^5.
  Matrix dy_first_order{};
  Matrix kept{};  // as forward_keeping() wrote it; may be absent
};

// An encoding's x, v and dx are always float32.
struct EncodingBackward : Backward {
  Matrix dy_first_order;  // second order: adds <dy_first_order, f(x, params)> to the function
  Matrix slopes{};        // as forward wrote them, if it did
};

// workspace_bytes() depends on a call's sizes, types and flags and on which pointers are null,
// never on their values.
template <class BackwardCall>
class Function {
 public:
  virtual ~Function() = default;
  virtual std::size_t workspace_bytes(const Forward& call, int n_threads) const = 0;
  virtual std::size_t workspace_bytes(const BackwardCall& call, int n_threads) const = 0;
  virtual void forward(const Forward& call, const Context& context) const = 0;
  virtual void backward(const BackwardCall& call, const Context& context) const = 0;

  // Forward can keep this many values a row, which spare backward part of that pass.
  virtual int n_kept() const { return 0; }
  virtual void forward_keeping(const Forward& call, const Matrix& /*kept*/,
                               const Context& context) const {
    forward(call, context);
  }
};

using Network = Function<NetworkBackward>;

// A second-order call that asks for ddy alone needs no dy.
class Encoding : public Function<EncodingBackward> {
 public:
  // Forward can keep the derivatives of grids by their inputs, so that backward need not read
  // the tables. They take this many adjacent values for each row, in a layout of the back end's
  // own.
  virtual Index n_slopes() const { return 0; }
  virtual void forward_with_slopes(const Forward& call, const Matrix& /*slopes*/,
                                   const Context& context) const {
    forward(call, context);
  }
};

// `params` holds the network's parameters, then the encoding's.
struct EncodedForward : Forward {
  Matrix features;          // if present, receives the encoding's output, for backward
  bool only_grids = false;  // whether the columns of the other parts may be left unwritten
  Matrix slopes{};          // if present, receives the encoding's slopes
  Matrix kept{};            // if present, receives what the network keeps
};

struct ModelBackward : Backward {
  Matrix features;          // as forward wrote them; if absent they are computed again
  Matrix dy_first_order{};  // as in NetworkBackward
  bool only_grids = false;  // as in forward. This call may then write the other columns.
  Matrix slopes{};          // as forward wrote them, if it did
  Matrix kept{};            // likewise
};

// An encoding computed inside a network's kernels.
class EncodedNetwork {
 public:
  virtual ~EncodedNetwork() = default;
  // Whether this beats running the encoding and then the network.
  virtual bool is_faster(const EncodedForward& call) const = 0;
  virtual std::size_t workspace_bytes(const EncodedForward& call, int n_threads) const = 0;
  virtual void forward(const EncodedForward& call, const Context& context) const = 0;

  // Whether backward computes the features of all parts but grids again, and so needs only theirs.
  virtual bool computes_formulas() const { return false; }
  // Whether it has kernels for this call. Only then may the next two be called.
  virtual bool takes(const ModelBackward&) const { return false; }
  virtual std::size_t workspace_bytes(const ModelBackward&, int /*n_threads*/) const { return 0; }
  virtual void backward(const ModelBackward&, const Context&) const {}
  // For a call that it does not take: writes the features that forward left out. Needs no
  // workspace.
  virtual void add_formulas(const ModelBackward&, const Context&) const {}
};

// Adam with a step count for each parameter. The first n_dense parameters get L2 regularisation. Of
// the others, one whose gradient is 0 is left alone, with its moments and its count.
struct AdamStep {
  Index n_params = 0;
  Index n_dense = 0;
  float* params = nullptr;
  const float* gradients = nullptr;
  float* first_moments = nullptr;
  float* second_moments = nullptr;
  int* steps = nullptr;
  float learning_rate = 1e-3f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  float l2_reg = 1e-8f;
};

// A kernel that is not part of a model, with its arguments. Only the library makes these.
struct OperationCall;
class Derivatives;  // of derivatives.h

// The objects that a back end makes stay valid after it is destroyed.
class Backend {
 public:
  virtual ~Backend() = default;
  // The device and the kernel variant, for people to read.
  virtual std::string description() const = 0;
  virtual std::unique_ptr<Network> network(const NetworkSpec& spec, DType dtype) const = 0;
  virtual std::unique_ptr<Encoding> encoding(const EncodingSpec& spec, DType dtype) const = 0;
  // Null if the back end has no such kernel for this pair.
  virtual std::unique_ptr<EncodedNetwork> encoded_network(const EncodingSpec& encoding,
                                                          const NetworkSpec& network,
                                                          DType dtype) const = 0;
  virtual std::unique_ptr<Derivatives> derivatives(const NetworkSpec& spec, DType dtype) const;
  virtual void run(const OperationCall& call, const Context& context) const;
  virtual void adam_step(const AdamStep& step, const Context& context) const;
  // Whether network() takes this dtype. Older NVIDIA cards lack bfloat16, or both 16-bit formats.
  // A CPU lacks float16, and has bfloat16 only with a matrix unit.
  virtual bool has_networks(DType /*dtype*/) const { return true; }
  // The CPU's instructions that multiply in this dtype, such as "amx". Empty if it has none.
  virtual std::string matrix_unit(DType /*dtype*/) const { return ""; }
};

}  // namespace tdnn
