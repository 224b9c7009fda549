// A network that computes its encoding's formulas itself, in forward and, under NVIDIA's policy, in
// first-order backward. The features of grids, and their gradient, pass through a matrix with the
// columns of all parts.
#include "gpu/encoding/encoding.h"
#include "gpu/encoding/grid_source.h"
#include "gpu/functions.h"
#include "gpu/network/backward.h"
#include "tiny_dpcpp_nn/model.h"

namespace tdnn::gpu {
namespace {

using Parts = GpuEncoding::Parts;

class GpuEncodedNetwork final : public EncodedNetwork {
 public:
  GpuEncodedNetwork(const NetworkLayout& layout, const EncodingSpec& encoding, FusedParts parts)
      : layout_(layout),
        parts_(std::move(parts)),
        encoding_(layout.device, encoding),
        has_grids_(encoding.n_params() > 0),
        grid_source_(GridSource::of(layout, encoding)),
        plain_(layout) {}

  bool computes_formulas() const override { return parts_.has_backward(); }

  bool is_faster(const EncodedForward& call) const override {
    if (!layout_.info().choices.fuses) return false;
    if (looks_up_grid(call)) return true;
    return parts_.has_formulas() && (!call.features.data || can_read(call.features));
  }

  std::size_t workspace_bytes(const EncodedForward& call, int) const override {
    if (looks_up_grid(call)) return grid_source_->workspace_bytes(call) + plain_.workspace_bytes();
    const Forward grids{call.n_rows, call.params, call.x, features(call, nullptr)};
    return features_bytes(call) +
           std::max(plain_.workspace_bytes(), encoding_.workspace_bytes(grids, 1));
  }

  void forward(const EncodedForward& call, const Context& whole) const override {
    if (call.n_rows == 0) return;
    if (looks_up_grid(call)) return grid_source_->forward(call, whole);
    const Context context = after(features_bytes(call), whole);
    const Matrix stored = features(call, whole.workspace);
    encoding_.forward(Parts::grids, {call.n_rows, tables(call.params), call.x, stored}, call.slopes,
                      context);
    forward_pass(call).launch({call.n_rows, call.params, stored, call.y}, context, {call.x, {}});
  }

  bool takes(const ModelBackward& call) const override {
    return computes_formulas() && !call.v.data && call.n_rows > 0 &&
           (!has_grids_ || can_read(call.features));
  }

  std::size_t workspace_bytes(const ModelBackward& call, int) const override {
    const auto [network, grids] = split(call, nullptr);
    return gradient_bytes(call) + std::max(backward_pass(call).workspace_bytes(network),
                                           encoding_.workspace_bytes(grids, 1));
  }

  void backward(const ModelBackward& call, const Context& whole) const override {
    const Context context = after(gradient_bytes(call), whole);
    const auto [network, grids] = split(call, has_grids_ ? whole.workspace : nullptr);
    encoding_.prepare_dx(call, context);
    backward_pass(call).launch(network, context, {call.x, call.dx});
    encoding_.backward(Parts::grids, grids, context);
  }

  void add_formulas(const ModelBackward& call, const Context& context) const override {
    if (call.n_rows)
      encoding_.forward(Parts::others, {call.n_rows, nullptr, call.x, call.features}, {}, context);
  }

 private:
  bool looks_up_grid(const EncodedForward& call) const {
    return grid_source_ && grid_source_->is_faster(call);
  }
  bool can_read(const Matrix& features) const {
    return features.data && features.dtype == layout_.dtype;
  }
  const float* tables(const float* params) const { return params + layout_.spec.n_params(); }

  // A matrix of features in the workspace. There is none while that is only being measured, or
  // where no grid needs it.
  Matrix buffer(void* workspace, DType dtype) const {
    return {workspace ? workspace : placeholder(), layout_.spec.padded_inputs(), dtype};
  }
  std::size_t buffer_bytes(Index n_rows, int element_bytes) const {
    return has_grids_ ? aligned_bytes(n_rows * layout_.spec.padded_inputs() * element_bytes) : 0;
  }

  Matrix features(const EncodedForward& call, void* workspace) const {
    return call.features.data || !has_grids_ ? call.features : buffer(workspace, layout_.dtype);
  }
  std::size_t features_bytes(const EncodedForward& call) const {
    return call.features.data ? 0 : buffer_bytes(call.n_rows, 2);
  }
  // The features' gradient is float32, so that it cannot underflow.
  std::size_t gradient_bytes(const ModelBackward& call) const {
    return buffer_bytes(call.n_rows, 4);
  }

  std::pair<NetworkBackward, EncodingBackward> split(const ModelBackward& call,
                                                     void* workspace) const {
    NetworkBackward network{call, {}};
    network.x = has_grids_ ? call.features : Matrix{};
    network.dx = call.dx.data || has_grids_ ? buffer(workspace, DType::float32) : Matrix{};
    EncodingBackward grids{call, {}, call.slopes};
    grids.params = tables(call.params);
    grids.dy = network.dx;
    grids.dparams = call.dparams ? call.dparams + layout_.spec.n_params() : nullptr;
    return {network, grids};
  }

  const ForwardPass& forward_pass(const EncodedForward& call) const {
    kernels::FusedShape shape{};
    shape.keeps_all = call.features.data && !(call.only_grids && computes_formulas());
    return forward_.get(shape.keeps_all,
                        [&] { return ForwardPass(layout_, parts_.forward_source(shape)); });
  }

  const BackwardPass& backward_pass(const ModelBackward& call) const {
    kernels::FusedShape shape{};
    shape.has_dx = call.dx.data != nullptr;
    shape.adds_to_dx = encoding_.adds_to_dx();
    return backward_.get(shape.has_dx, [&] { return BackwardPass(layout_, parts_.source(shape)); });
  }

  NetworkLayout layout_;
  FusedParts parts_;
  GpuEncoding encoding_;
  bool has_grids_;
  std::unique_ptr<GridSource> grid_source_;
  ForwardPass plain_;  // whose workspace is that of any other
  Memo<bool, ForwardPass> forward_;
  Memo<bool, BackwardPass> backward_;
};

}  // namespace

std::unique_ptr<EncodedNetwork> make_encoded_network(std::shared_ptr<Device> device,
                                                     const EncodingSpec& encoding,
                                                     const NetworkSpec& network, DType dtype) {
  ModelSpec{encoding, network}.validate();
  const NetworkLayout layout(std::move(device), network, dtype);
  FusedParts parts(layout, encoding);
  if (!parts.can_run()) return nullptr;
  return std::make_unique<GpuEncodedNetwork>(layout, encoding, std::move(parts));
}

}  // namespace tdnn::gpu
