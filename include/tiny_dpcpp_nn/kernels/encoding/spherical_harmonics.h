// Real spherical harmonics. The one of band l and order m is a constant, times the |m|-th
// derivative of the Legendre polynomial P_l at z, times the real (m >= 0) or imaginary part of (x +
// iy)^|m|.
#pragma once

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

struct Harmonic {
  float value;
  float slopes[3];
};

// All indices are constants, so the compiler computes each factor only where it is needed.
class Harmonics {
 public:
  TDNN_DEVICE explicit Harmonics(const float* input) {
    const float x = 2 * input[0] - 1, y = 2 * input[1] - 1, z = 2 * input[2] - 1;
    float diagonal = 1;
    TDNN_UNROLL
    for (int m = 0; m < kMaxDegree; m++) {
      real_[m] = m ? real_[m - 1] * x - imaginary_[m - 1] * y : 1;
      imaginary_[m] = m ? real_[m - 1] * y + imaginary_[m - 1] * x : 0;
      legendre_[m][m] = diagonal;
      diagonal *= 2 * m + 1;
      TDNN_UNROLL
      for (int l = 1; l < kMaxDegree; l++) {
        if (l <= m) continue;
        legendre_[l][m] = float(2 * l - 1) / (l - m) * z * legendre_[l - 1][m];
        if (l > m + 1) legendre_[l][m] -= float(l + m - 1) / (l - m) * legendre_[l - 2][m];
      }
    }
  }

  template <int kIndex>
  TDNN_DEVICE Harmonic get() const {
    constexpr int l = band_of(kIndex), order = kIndex - l * l - l, m = order < 0 ? -order : order;
    constexpr float constant = harmonic_constant(l, m);
    const float polar = constant * legendre_[l][m];
    const float azimuthal = order < 0 ? imaginary_[m] : real_[m];
    Harmonic harmonic{polar * azimuthal, {}};
    if constexpr (m > 0) {
      harmonic.slopes[0] = 2 * m * polar * (order < 0 ? imaginary_[m - 1] : real_[m - 1]);
      harmonic.slopes[1] = 2 * m * polar * (order < 0 ? real_[m - 1] : -imaginary_[m - 1]);
    }
    if constexpr (m < l) harmonic.slopes[2] = 2 * constant * legendre_[l][m + 1] * azimuthal;
    return harmonic;
  }

  // Calls visit(first, run) for each run of kStoreRun harmonics that starts before n_outputs.
  template <int kFirst = 0, class Visit>
  TDNN_DEVICE void for_each_run(int n_outputs, Visit visit) const {
    if constexpr (kFirst < kMaxDegree * kMaxDegree) {
      if (kFirst >= n_outputs) return;
      const Harmonic run[kStoreRun] = {get<kFirst>(), get<kFirst + 1>(), get<kFirst + 2>(),
                                       get<kFirst + 3>()};
      visit(kFirst, run);
      for_each_run<kFirst + kStoreRun>(n_outputs, visit);
    }
  }

 private:
  float real_[kMaxDegree];
  float imaginary_[kMaxDegree];
  float legendre_[kMaxDegree][kMaxDegree];
};

// One thread a row.
struct HarmonicsForward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread();
    if (row >= args.n_rows) return;
    const Harmonics harmonics(element_at<float>(args.x, row, 0));
    harmonics.for_each_run(args.n_outputs, [&](int first, const Harmonic* run) {
      const Vec<float, kStoreRun> values{{run[0].value, run[1].value, run[2].value, run[3].value}};
      store_run(args.y, row, first, values, args.n_outputs - first);
    });
  }
};

struct HarmonicsBackward : EncodingKernel {
  using Args = FormulaArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const int row = global_thread();
    if (row >= args.n_rows) return;
    float dx[3] = {};
    const Harmonics harmonics(element_at<float>(args.x, row, 0));
    harmonics.for_each_run(args.n_outputs, [&](int first, const Harmonic* run) {
      const auto dy = load_run<kStoreRun>(args.y, row, first, args.n_outputs - first);
      TDNN_UNROLL
      for (int i = 0; i < kStoreRun; i++) {
        if (first + i >= args.n_outputs) continue;
        TDNN_UNROLL
        for (int d = 0; d < 3; d++) dx[d] += dy[i] * run[i].slopes[d];
      }
    });
    TDNN_UNROLL
    for (int d = 0; d < 3; d++) store_input_gradient(args.dx, row, d, dx[d], args.add_to_dx);
  }
};

}  // namespace tdnn::kernels
