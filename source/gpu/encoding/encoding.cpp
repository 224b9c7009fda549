#include "gpu/encoding/encoding.h"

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

bool takes_inputs_from(const EncodingPart& part, int input) {
  if (part.axes.empty()) return part.first_input == input;
  return std::all_of(part.axes.begin(), part.axes.end(),
                     [&](const InputAxis& axis) { return axis.input == input++; });
}

PartCall narrow(PartCall call, const EncodingPart& spec) {
  if (call.params) call.params += spec.first_param;
  call.x = from(call.x, 0, spec.first_input);
  call.v = from(call.v, 0, spec.first_input);
  call.dy = from(call.dy, 0, spec.first_output);
  call.dy_tangent = from(call.dy_tangent, 0, spec.first_output);
  return call;
}

}  // namespace

GpuEncoding::GpuEncoding(std::shared_ptr<Device> device, const EncodingSpec& spec)
    : device_(std::move(device)),
      spec_(spec),
      zeros_(make_formula_part(device_, zeros(spec.n_inputs))) {
  int next_input = 0;
  for (const EncodingPart& part : spec_.parts) {
    if (part.n_outputs() == 0) continue;
    parts_.push_back({part,
                      part.kind == EncodingKind::grid ? std::make_unique<Grid>(device_, part)
                                                      : make_formula_part(device_, part),
                      n_slopes_});
    n_slopes_ += parts_.back().part->n_slopes();
    if (!parts_.back().part->has_input_gradient()) continue;
    adds_to_dx_ |= !takes_inputs_from(part, next_input);
    next_input += part.n_inputs;
  }
  adds_to_dx_ |= next_input != spec_.n_inputs;
  if (n_slopes_) n_slopes_ += kSpareSlopes;
}

template <class Visit>
void GpuEncoding::for_each(Parts parts, const PartCall& whole, Visit visit) const {
  for (const auto& [spec, part, first_slope] : parts_) {
    const Parts own = spec.kind == EncodingKind::grid ? Parts::grids : Parts::others;
    if (parts != Parts::all && parts != own) continue;
    PartCall call = narrow(whole, spec);
    call.slopes = part->n_slopes()
                      ? from({aligned_slopes(whole.slopes).data, first_slope, whole.slopes.dtype},
                             whole.n_rows, 0)
                      : Matrix{};
    visit(*part, spec, call);
  }
}

std::size_t GpuEncoding::workspace_bytes(const Forward& call, int) const {
  std::size_t bytes = 0;
  for (const PlacedPart& placed : parts_) {
    bytes = std::max(bytes, placed.part->forward_workspace_bytes(call.n_rows, call.y.dtype));
  }
  return bytes;
}

std::size_t GpuEncoding::workspace_bytes(const EncodingBackward& call, int n_threads) const {
  const Forward tangents{call.n_rows, call.params, call.x, call.ddy};
  std::size_t bytes = call.ddy.data ? workspace_bytes(tangents, n_threads) : 0;
  if (!call.dparams) return bytes;
  for (const PlacedPart& placed : parts_) {
    bytes = std::max(bytes, placed.part->gradient_workspace_bytes(call.deterministic));
  }
  return bytes;
}

void GpuEncoding::forward(const Forward& call, const Context& context) const {
  forward_with_slopes(call, {}, context);
}

void GpuEncoding::forward_with_slopes(const Forward& call, const Matrix& slopes,
                                      const Context& context) const {
  if (call.n_rows) forward(Parts::all, call, slopes, context);
}

void GpuEncoding::backward(const EncodingBackward& call, const Context& context) const {
  if (call.n_rows == 0) {
    const std::size_t bytes = spec_.n_params() * sizeof(float);
    if (call.dparams && bytes) device_->zero(call.dparams, bytes, context.stream);
    return;
  }
  prepare_dx(call, context);
  backward(Parts::all, call, context);
}

void GpuEncoding::write(Parts parts, const PartCall& whole, const Matrix& y) const {
  for_each(parts, whole, [&](const Part& part, const EncodingPart& spec, const PartCall& own) {
    part.forward(own, from(y, 0, spec.first_output));
  });
}

void GpuEncoding::forward(Parts parts, const Forward& call, const Matrix& slopes,
                          const Context& context) const {
  write(parts,
        {call.n_rows, call.params, call.x, {}, {}, {}, context.stream, context.workspace, slopes},
        call.y);
}

void GpuEncoding::prepare_dx(const Backward& call, const Context& context) const {
  if (!call.dx.data || !adds_to_dx_ || spec_.n_inputs == 0) return;
  zeros_->forward({call.n_rows, nullptr, {}, {}, {}, {}, context.stream}, call.dx);
}

void GpuEncoding::backward(Parts parts, const EncodingBackward& call,
                           const Context& context) const {
  PartCall whole{call.n_rows, call.params, call.x,         call.v,
                 {},          {},          context.stream, context.workspace};
  whole.slopes = call.slopes;
  if (call.v.data && call.ddy.data) write(parts, whole, call.ddy);
  whole.dy = call.v.data ? call.dy_first_order : call.dy;
  if (call.v.data) whole.dy_tangent = call.dy;
  for_each(parts, whole, [&](const Part& part, const EncodingPart& spec, const PartCall& own) {
    if (call.dx.data && part.has_input_gradient()) {
      part.input_gradient(own, from(call.dx, 0, spec.first_input), adds_to_dx_);
    }
    if (!call.dparams) return;
    part.parameter_gradient(own, call.dparams + spec.first_param, call.deterministic);
  });
}

// The kernels compute in float32 and take each matrix in the type that it has.
std::unique_ptr<Encoding> make_encoding(std::shared_ptr<Device> device, const EncodingSpec& spec,
                                        DType) {
  spec.validate();
  return std::make_unique<GpuEncoding>(std::move(device), spec);
}

}  // namespace tdnn::gpu
