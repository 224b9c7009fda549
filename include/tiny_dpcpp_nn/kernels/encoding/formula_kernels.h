// The kernels of a bare formula or constant.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/formulas.h"

namespace tdnn::kernels {

// One thread for each kStoreRun features, or their derivatives along v.
struct FormulaForward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const unsigned runs_per_row = (args.n_outputs + kStoreRun - 1) / kStoreRun;
    const int row = global_thread() / runs_per_row;
    const int column = global_thread() % runs_per_row * kStoreRun;
    if (row >= args.n_rows) return;

    const float constant = args.v.data ? 0 : args.settings.offset;
    Vec<float, kStoreRun> features{{constant, constant, constant, constant}};
    with_formula(args.kind, [&](auto kind) TDNN_INLINE {
      constexpr EncodingKind kKind = decltype(kind)::kKind;
      const int per_input = features_per_input(kKind, args.settings.count);
      int input = unsigned(column) / per_input;
      int index = column - input * per_input;
      TDNN_UNROLL
      for (int i = 0; i < kStoreRun; i++) {
        if (input >= args.n_inputs) continue;
        const float x = *element_at<float>(args.x, row, input);
        const auto feature = [&]() TDNN_INLINE {
          return Formula<kKind>::template at<ExactMath>(args.settings, x, index);
        };
        features[i] = args.v.data ? feature().slope * *element_at<float>(args.v, row, input)
                                  : feature().value;
        if (++index == per_input) index = 0, input++;
      }
    });
    store_run(args.y, row, column, features, args.n_outputs - column);
  }
};

// The gradient of <dy, f(x)> + <dy_tangent, J v>. One thread for each input.
struct FormulaBackward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread() / args.n_inputs;
    const int input = global_thread() % args.n_inputs;
    if (row >= args.n_rows) return;

    const float x = *element_at<float>(args.x, row, input);
    float dx = 0;
    with_formula(args.kind, [&](auto kind) TDNN_INLINE {
      constexpr EncodingKind kKind = decltype(kind)::kKind;
      const int per_input = features_per_input(kKind, args.settings.count);
      const auto along = [&](const Matrix& upstream, float Feature::* derivative) TDNN_INLINE {
        float sum = 0;
        for (int first = 0; first < per_input; first += kStoreRun) {
          const int n_valid = per_input - first;
          const auto dy = load_run<kStoreRun>(upstream, row, input * per_input + first, n_valid);
          TDNN_UNROLL
          for (int i = 0; i < kStoreRun; i++) {
            const Feature feature =
                Formula<kKind>::template at<ExactMath>(args.settings, x, first + i);
            if (i < n_valid) sum += dy[i] * feature.*derivative;
          }
        }
        return sum;
      };
      if (args.y.data) dx = along(args.y, &Feature::slope);
      if (args.v.data) {
        dx += along(args.dy_tangent, &Feature::curvature) * *element_at<float>(args.v, row, input);
      }
    });
    store_input_gradient(args.dx, row, input, dx, args.add_to_dx);
  }
};

}  // namespace tdnn::kernels
