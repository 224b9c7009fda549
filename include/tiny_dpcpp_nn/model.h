// An encoding, a network, or one after the other, as a single function on any back end.
#pragma once

#include <optional>

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn {

// The parameters are the network's, then the encoding's.
struct ModelSpec {
  std::optional<EncodingSpec> encoding;
  std::optional<NetworkSpec> network;

  int n_inputs() const;
  int n_outputs() const;
  // The values a row that pass from the encoding to the network: 0 unless there are both.
  int n_features() const;
  Index n_params() const;
  bool has_second_order() const;
  // Throws std::invalid_argument if both parts are absent, one is malformed, or they do not fit.
  void validate() const;
};

// Follows the rules of backend.h. With an encoding, x, v and dx are float32.
class Model {
 public:
  Model(const Backend& backend, ModelSpec spec, DType dtype);

  const ModelSpec& spec() const { return spec_; }
  DType dtype() const { return dtype_; }
  // The row stride at which a buffer of features is fastest.
  Index feature_stride() const {
    const int n = spec_.n_features();
    return n < 16 ? n : (n + 7) / 8 * 8;  // kernels read aligned rows only in whole tiles
  }
  // False if backward gains nothing from the features that forward could keep for it.
  bool keeps_features() const;
  // As in Encoding. Slopes are worth keeping if backward will be asked for dx.
  Index n_slopes() const { return encoding_ ? encoding_->n_slopes() : 0; }
  // The columns of a call's `kept`.
  int n_kept() const { return network_ ? network_->n_kept() : 0; }

  std::size_t workspace_bytes(const EncodedForward& call, int n_threads) const;
  std::size_t workspace_bytes(const ModelBackward& call, int n_threads) const;
  void forward(const EncodedForward& call, const Context& context) const;
  void backward(const ModelBackward& call, const Context& context) const;

 private:
  // Each hands `steps` the calls that make up a pass, in order.
  template <class Steps>
  void schedule(const EncodedForward& call, Steps& steps) const;
  template <class Steps>
  void schedule(const ModelBackward& call, Steps& steps) const;
  template <class Steps>
  Matrix encode(const EncodedForward& call, Steps& steps) const;

  ModelSpec spec_;
  DType dtype_;
  std::unique_ptr<Encoding> encoding_;
  std::unique_ptr<Network> network_;
  std::unique_ptr<EncodedNetwork> fused_;
};

}  // namespace tdnn
