// Launches the encodings that have no parameters.
#include "gpu/encoding/launch.h"
#include "gpu/encoding/part.h"

namespace tdnn::gpu {
namespace {

using kernels::Formula;

constexpr double kFeatureWork = 200;  // the multiply-adds that take as long as one feature

Formula formula_of(EncodingKind kind) {
  switch (kind) {
    case EncodingKind::identity: return Formula::identity;
    case EncodingKind::frequency: return Formula::frequency;
    case EncodingKind::triangle_wave: return Formula::triangle_wave;
    case EncodingKind::one_blob: return Formula::one_blob;
    default: return Formula::constant;
  }
}

class FormulaPart final : public Part {
 public:
  FormulaPart(std::shared_ptr<Device> device, const EncodingPart& spec)
      : kernels_(std::move(device)), is_harmonic_(spec.kind == EncodingKind::spherical_harmonics) {
    args_.n_inputs = spec.n_inputs;
    args_.n_outputs = spec.n_outputs();
    args_.count = args_.n_outputs / std::max(spec.n_inputs, 1);
    args_.formula = formula_of(spec.kind);
    args_.scale = spec.scale;
    args_.offset = spec.offset;
  }

  // Of these parts only identities and constants have a second order: J v drops their offset.
  void forward(const PartCall& call, const Matrix& y) const override {
    kernels::FormulaArgs args = args_;
    args.x = call.v.data ? call.v : call.x;
    args.y = y;
    if (call.v.data) args.offset = 0;
    launch("Forward", args, call, divide_up(args.n_outputs, kernels::kStoreRun));
  }

  bool has_input_gradient(const PartCall& call) const override {
    return call.dy.data && (is_harmonic_ || args_.formula != Formula::constant);
  }

  void input_gradient(const PartCall& call, const Matrix& dx, bool add) const override {
    kernels::FormulaArgs args = args_;
    args.x = call.x;
    args.y = call.dy;
    args.dx = dx;
    args.add_to_dx = add;
    launch("Backward", args, call, args.n_inputs);
  }

 private:
  void launch(const char* pass, const kernels::FormulaArgs& whole, const PartCall& call,
              Index formula_threads) const {
    const Kernel& kernel = kernels_.get(whole.dx.data != nullptr, {kernels::kEncodingThreads}, [&] {
      return is_harmonic_
                 ? KernelName{"encoding/spherical_harmonics.h", std::string("Harmonics") + pass}
                 : KernelName{"encoding/formulas.h", std::string("Formula") + pass};
    });
    const Index threads_per_row = is_harmonic_ ? 1 : formula_threads;
    const Index most =
        most_rows(kernels_.device().info(), threads_per_row, kFeatureWork * whole.n_outputs);
    for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
      kernels::FormulaArgs args = whole;
      args.x = from(whole.x, row, 0);
      args.y = from(whole.y, row, 0);
      args.dx = from(whole.dx, row, 0);
      args.n_rows = n_rows;
      kernel.launch(groups_for(n_rows * threads_per_row), args, call.stream);
    });
  }

  KernelMemo kernels_;
  bool is_harmonic_;
  kernels::FormulaArgs args_{};
};

}  // namespace

std::unique_ptr<Part> make_formula_part(std::shared_ptr<Device> device, const EncodingPart& spec) {
  return std::make_unique<FormulaPart>(std::move(device), spec);
}

}  // namespace tdnn::gpu
