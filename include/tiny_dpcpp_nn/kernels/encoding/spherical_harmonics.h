// Real spherical harmonics. The one of band l and order m is a constant, times the |m|-th
// derivative of the Legendre polynomial P_l at z, times the real (m >= 0) or imaginary part of (x +
// iy)^|m|.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/dual.h"
#include "tiny_dpcpp_nn/kernels/encoding/runs.h"

namespace tdnn::kernels {

constexpr int kMaxDegree = 8;

// Only ever evaluated by the compiler, so no device needs float64.
TDNN_DEVICE constexpr float harmonic_constant(int l, int m) {
  double square = (m ? 2 : 1) * (2 * l + 1) / (4 * 3.14159265358979323846);
  for (int k = l - m + 1; k <= l + m; k++) square /= k;
  double root = 1;
  for (int i = 0; i < 48; i++) root = (root + square / root) / 2;
  return float(m % 2 ? -root : root);
}

TDNN_DEVICE constexpr int band_of(int index) {
  int l = 0;
  while ((l + 1) * (l + 1) <= index) l++;
  return l;
}

template <class T>
struct Harmonic {
  T value;
  T slopes[3];
};

// T is float or, in second order, Dual. All indices are constants, so the compiler computes each
// factor only where it is needed.
template <class T>
class Harmonics {
 public:
  TDNN_DEVICE explicit Harmonics(const T (&input)[3]) {
    const T x = 2 * input[0] - T{1}, y = 2 * input[1] - T{1}, z = 2 * input[2] - T{1};
    float diagonal = 1;
    TDNN_UNROLL
    for (int m = 0; m < kMaxDegree; m++) {
      real_[m] = m > 1 ? real_[m - 1] * x - imaginary_[m - 1] * y : m ? x : T{1};
      imaginary_[m] = m > 1 ? real_[m - 1] * y + imaginary_[m - 1] * x : m ? y : T{};
      legendre_[m][m] = T{diagonal};
      diagonal *= 2 * m + 1;
      TDNN_UNROLL
      for (int l = 1; l < kMaxDegree; l++) {
        if (l <= m) continue;
        T& next = legendre_[l][m] = float(2 * l - 1) / (l - m) * legendre_[l - 1][m] * z;
        if (l > m + 1) next = next - float(l + m - 1) / (l - m) * legendre_[l - 2][m];
      }
    }
  }

  template <int kIndex>
  TDNN_DEVICE Harmonic<T> get() const {
    constexpr int l = band_of(kIndex), order = kIndex - l * l - l, m = order < 0 ? -order : order;
    constexpr float constant = harmonic_constant(l, m);
    const T polar = constant * legendre_[l][m];
    const T azimuthal = order < 0 ? imaginary_[m] : real_[m];
    Harmonic<T> harmonic{polar * azimuthal, {}};
    if constexpr (m > 0) {
      harmonic.slopes[0] = 2 * m * polar * (order < 0 ? imaginary_[m - 1] : real_[m - 1]);
      harmonic.slopes[1] =
          (order < 0 ? 2 : -2) * m * polar * (order < 0 ? real_[m - 1] : imaginary_[m - 1]);
    }
    if constexpr (m < l) harmonic.slopes[2] = 2 * constant * legendre_[l][m + 1] * azimuthal;
    return harmonic;
  }

  // Calls visit(first, run) for each run of kStoreRun harmonics that starts before n_outputs.
  template <int kDegree = kMaxDegree, int kFirst = 0, class Visit>
  TDNN_DEVICE void for_each_run(int n_outputs, Visit visit) const {
    if constexpr (kFirst < kDegree * kDegree) {
      if (kFirst >= n_outputs) return;
      const Harmonic<T> run[kStoreRun] = {get<kFirst>(), get<kFirst + 1>(), get<kFirst + 2>(),
                                          get<kFirst + 3>()};
      visit(kFirst, run);
      for_each_run<kDegree, kFirst + kStoreRun>(n_outputs, visit);
    }
  }

 private:
  T real_[kMaxDegree];
  T imaginary_[kMaxDegree];
  T legendre_[kMaxDegree][kMaxDegree];
};

TDNN_DEVICE Harmonics<float> harmonics_at(const Matrix& x, Index row, const InputAxes& axes) {
  const float input[3] = {coordinate(x, row, axes.at[0]), coordinate(x, row, axes.at[1]),
                          coordinate(x, row, axes.at[2])};
  return Harmonics<float>(input);
}

TDNN_DEVICE Harmonics<Dual> harmonics_along(const FormulaArgs& args, int row) {
  Dual input[3];
  TDNN_UNROLL
  for (int d = 0; d < 3; d++) {
    const InputAxis& axis = args.axes.at[d];
    input[d] = {coordinate(args.x, row, axis),
                *element_at<float>(args.v, row, axis.input) * axis.factor};
  }
  return Harmonics<Dual>(input);
}

// What a kernel wants of a number: in second order, its derivative along v.
TDNN_DEVICE float highest(float number) { return number; }
TDNN_DEVICE float highest(const Dual& number) { return number.tangent; }

// One thread a row. kOrder 2 writes the derivatives along v.
template <int kOrder>
struct HarmonicsForward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread();
    if (row >= args.n_rows) return;
    const auto write = [&](int first, const auto* run) TDNN_INLINE {
      Vec<float, kStoreRun> values;
      TDNN_UNROLL
      for (int i = 0; i < kStoreRun; i++) values[i] = highest(run[i].value);
      store_run(args.y, row, first, values, args.n_outputs - first);
    };
    if constexpr (kOrder == 1) {
      harmonics_at(args.x, row, args.axes).for_each_run(args.n_outputs, write);
    } else {
      harmonics_along(args, row).for_each_run(args.n_outputs, write);
    }
  }
};

// The gradient of <dy, f(x)> + <dy_tangent, J v>.
template <int kOrder>
struct HarmonicsBackward : EncodingKernel {
  using Args = FormulaArgs;
  static constexpr int kMinGroups = 3 - kOrder;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread();
    if (row >= args.n_rows) return;
    float dx[3] = {};
    const auto add = [&](const auto& harmonics, const Matrix& upstream) TDNN_INLINE {
      harmonics.for_each_run(args.n_outputs, [&](int first, const auto* run) TDNN_INLINE {
        const auto dy = load_run<kStoreRun>(upstream, row, first, args.n_outputs - first);
        TDNN_UNROLL
        for (int i = 0; i < kStoreRun; i++) {
          if (first + i >= args.n_outputs) continue;
          TDNN_UNROLL
          for (int d = 0; d < 3; d++) dx[d] += dy[i] * highest(run[i].slopes[d]);
        }
      });
    };
    if (args.y.data) add(harmonics_at(args.x, row, args.axes), args.y);
    if constexpr (kOrder == 2) add(harmonics_along(args, row), args.dy_tangent);
    TDNN_UNROLL
    for (int d = 0; d < 3; d++) {
      const InputAxis& axis = args.axes.at[d];
      store_input_gradient(args.dx, row, axis.input, dx[d] * axis.factor, args.add_to_dx);
    }
  }
};

}  // namespace tdnn::kernels
