// An encoding on a GPU: its parts run one after another, each on its own columns.
#include <vector>

#include "gpu/encoding/grid.h"
#include "gpu/functions.h"

namespace tdnn::gpu {
namespace {

EncodingPart zeros(int n_columns) {
  EncodingPart part;
  part.kind = EncodingKind::constant;
  part.count = n_columns;
  return part;
}

class GpuEncoding final : public Encoding {
 public:
  GpuEncoding(std::shared_ptr<Device> device, const EncodingSpec& spec)
      : device_(std::move(device)),
        spec_(spec),
        zero_input_gradient_(make_formula_part(device_, zeros(spec.n_inputs))) {
    for (const EncodingPart& part : spec_.parts) {
      if (part.n_outputs() == 0) continue;
      parts_.push_back({part, part.kind == EncodingKind::grid
                                  ? std::make_unique<Grid>(device_, part)
                                  : make_formula_part(device_, part)});
    }
  }

  std::size_t workspace_bytes(const Forward& call, int) const override {
    return largest(
        [&](const Part& part) { return part.forward_workspace_bytes(call.n_rows, call.y.dtype); });
  }

  std::size_t workspace_bytes(const EncodingBackward& call, int) const override {
    return largest([&](const Part& part) {
      return std::max(
          call.ddy.data ? part.forward_workspace_bytes(call.n_rows, call.ddy.dtype) : 0,
          call.deterministic && call.dparams ? part.deterministic_workspace_bytes() : 0);
    });
  }

  void forward(const Forward& call, const Context& context) const override {
    if (call.n_rows == 0) return;
    forward_parts({call.n_rows, call.params, call.x, {}, {}, {}, context.stream, context.workspace},
                  call.y);
  }

  void backward(const EncodingBackward& call, const Context& context) const override {
    if (call.n_rows == 0) {
      const std::size_t bytes = spec_.n_params() * sizeof(float);
      if (call.dparams && bytes) device_->zero(call.dparams, bytes, context.stream);
      return;
    }
    PartCall whole{call.n_rows, call.params, call.x,         call.v,
                   {},          {},          context.stream, context.workspace};
    if (call.v.data) {
      if (!spec_.has_second_order()) {
        throw std::invalid_argument("only grids, identities and constants have a second order");
      }
      if (call.ddy.data) forward_parts(whole, call.ddy);
      whole.dy = call.dy_first_order;
      whole.dy_tangent = call.dy;
    } else {
      whole.dy = call.dy;
    }
    if (call.dx.data && spec_.n_inputs) input_gradient(whole, call.dx);
    if (!call.dparams) return;
    for (const auto& [spec, part] : parts_) {
      part->parameter_gradient(narrow(whole, spec), call.dparams + spec.first_param,
                               call.deterministic);
    }
  }

 private:
  struct PlacedPart {
    const EncodingPart& spec;
    std::unique_ptr<Part> part;
  };

  template <class Bytes>
  std::size_t largest(Bytes bytes_of) const {
    std::size_t bytes = 0;
    for (const auto& [spec, part] : parts_) bytes = std::max(bytes, bytes_of(*part));
    return bytes;
  }

  static PartCall narrow(PartCall call, const EncodingPart& spec) {
    if (call.params) call.params += spec.first_param;
    call.x = from(call.x, 0, spec.first_input);
    call.v = from(call.v, 0, spec.first_input);
    call.dy = from(call.dy, 0, spec.first_output);
    call.dy_tangent = from(call.dy_tangent, 0, spec.first_output);
    return call;
  }

  void forward_parts(const PartCall& whole, const Matrix& y) const {
    for (const auto& [spec, part] : parts_) {
      part->forward(narrow(whole, spec), from(y, 0, spec.first_output));
    }
  }

  // Parts that take the inputs in turn write their own columns. Otherwise all add to zeros.
  void input_gradient(const PartCall& whole, const Matrix& dx) const {
    int next_input = 0;
    bool add = false;
    for (const auto& [spec, part] : parts_) {
      if (!part->has_input_gradient(whole)) continue;
      add |= spec.first_input != next_input;
      next_input += spec.n_inputs;
    }
    add |= next_input != spec_.n_inputs;
    if (add) zero_input_gradient_->forward(whole, dx);
    for (const auto& [spec, part] : parts_) {
      if (!part->has_input_gradient(whole)) continue;
      part->input_gradient(narrow(whole, spec), from(dx, 0, spec.first_input), add);
    }
  }

  std::shared_ptr<Device> device_;
  EncodingSpec spec_;
  std::unique_ptr<Part> zero_input_gradient_;
  std::vector<PlacedPart> parts_;
};

}  // namespace

// The kernels compute in float32 and take each matrix in the type that it has.
std::unique_ptr<Encoding> make_encoding(std::shared_ptr<Device> device, const EncodingSpec& spec,
                                        DType) {
  spec.validate();
  return std::make_unique<GpuEncoding>(std::move(device), spec);
}

}  // namespace tdnn::gpu
