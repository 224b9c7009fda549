// Launches the encodings that have no parameters.
#include "gpu/encoding/launch.h"
#include "gpu/encoding/part.h"

namespace tdnn::gpu {
namespace {

constexpr double kFeatureWork = 200;  // the multiply-adds that take as long as one feature

class FormulaPart final : public Part {
 public:
  FormulaPart(std::shared_ptr<Device> device, const EncodingPart& spec)
      : device_(std::move(device)), is_harmonic_(spec.kind == EncodingKind::spherical_harmonics) {
    args_.n_inputs = spec.n_inputs;
    args_.n_outputs = spec.n_outputs();
    args_.kind = spec.kind;
    args_.settings = {spec.count, spec.scale, spec.offset};
    args_.axes = axes_of(spec);
  }

  void forward(const PartCall& call, const Matrix& y) const override {
    kernels::FormulaArgs args = args_;
    args.y = y;
    launch("Forward", args, call, divide_up(args.n_outputs, kernels::kStoreRun));
  }

  bool has_input_gradient() const override { return args_.kind != EncodingKind::constant; }

  void input_gradient(const PartCall& call, const Matrix& dx, bool add) const override {
    kernels::FormulaArgs args = args_;
    args.y = call.dy;
    args.dx = dx;
    args.add_to_dx = add;
    launch("Backward", args, call, args.n_inputs);
  }

 private:
  void launch(const char* pass, const kernels::FormulaArgs& whole, const PartCall& call,
              Index formula_threads) const {
    const int order = call.v.data ? 2 : 1, key = 2 * order + (whole.dx.data != nullptr);
    const Kernel& kernel = kernels_.get(key, [&]() -> const Kernel& {
      KernelName name{"encoding/formula_kernels.h", std::string("Formula") + pass};
      if (is_harmonic_) {
        name = {"encoding/spherical_harmonics.h",
                std::string("Harmonics") + pass + "<" + std::to_string(order) + ">"};
      }
      return device_->kernel(name, {kernels::kEncodingThreads, 0, is_harmonic_ && order == 2});
    });
    const Index threads_per_row = is_harmonic_ ? 1 : formula_threads;
    const Index most = most_rows(device_->info(), threads_per_row, kFeatureWork * whole.n_outputs);
    for_each_range(call.n_rows, most, [&](Index row, int n_rows) {
      kernels::FormulaArgs args = whole;
      args.x = from(call.x, row, 0);
      args.v = from(call.v, row, 0);
      args.dy_tangent = from(call.dy_tangent, row, 0);
      args.y = from(whole.y, row, 0);
      args.dx = from(whole.dx, row, 0);
      args.n_rows = n_rows;
      kernel.launch(groups_for(n_rows * threads_per_row), args, call.stream);
    });
  }

  std::shared_ptr<Device> device_;
  KernelMemo<int> kernels_;
  bool is_harmonic_;
  kernels::FormulaArgs args_{};
};

}  // namespace

std::unique_ptr<Part> make_formula_part(std::shared_ptr<Device> device, const EncodingPart& spec) {
  return std::make_unique<FormulaPart>(std::move(device), spec);
}

}  // namespace tdnn::gpu
