// Real spherical harmonics. That of degree l and order m is P(l, |m|)(z) times the real (m >= 0) or
// imaginary part of (x + iy)^|m|, where P is a normalised derivative of a Legendre polynomial.
#pragma once

#include "cpu/simd/dual.h"
#include "cpu/simd/part_tiles.h"

namespace tdnn::cpu::TDNN_ISA {

constexpr int kMaxDegree = 8;

// P(m, m) = start[m], and P(l, m) = rise[l][m] z P(l-1, m) - fall[l][m] P(l-2, m).
struct LegendreRecurrence {
  float start[kMaxDegree];
  float rise[kMaxDegree][kMaxDegree];
  float fall[kMaxDegree][kMaxDegree];
};

constexpr double constant_sqrt(double x) {
  double root = 1;
  for (int i = 0; i < 32; ++i) root = (root + x / root) / 2;
  return root;
}

constexpr LegendreRecurrence make_legendre_recurrence() {
  LegendreRecurrence r{};
  double start = constant_sqrt(1 / (4 * 3.141592653589793));
  for (int m = 0; m < kMaxDegree; ++m) {
    if (m > 0) start *= -constant_sqrt((2 * m + 1.) / (m == 1 ? 1 : 2 * m));
    r.start[m] = float(start);
    double previous = 0;
    for (int l = m + 1; l < kMaxDegree; ++l) {
      const double rise = constant_sqrt((4. * l * l - 1) / (l * l - m * m));
      r.rise[l][m] = float(rise);
      r.fall[l][m] = l > m + 1 ? float(rise / previous) : 0;
      previous = rise;
    }
  }
  return r;
}

// The number of a first-order pass, or with its derivative along v that of a second-order one.
template <int Order>
struct Numbers {
  static TDNN_INLINE Vec of(Vec value, Vec = Vec{}) { return value; }
  static TDNN_INLINE Vec highest(Vec number) { return number; }
};

template <>
struct Numbers<2> {
  static TDNN_INLINE Dual of(Vec value, Vec tangent = Vec{}) { return {value, tangent}; }
  static TDNN_INLINE Vec highest(Dual number) { return number.tangent; }
};

// Writes y or, if Gradient, adds to dx the gradient of <upstream, y>.
template <int Order, bool Gradient>
void apply_harmonics(int degree, const PartTiles& t, const float* upstream) {
  static constexpr LegendreRecurrence kRecurrence = make_legendre_recurrence();
  using N = Numbers<Order>;
  using T = decltype(N::of(Vec{}));
  for (int i = 0; i < t.n_rows; i += kLanes) {
    const auto input = [&](int d) {
      const Index at = d * t.pitch + i;
      return N::of(2.f * load(t.x + at) - 1.f, Order == 2 ? 2.f * load(t.v + at) : Vec{});
    };
    const T x = input(0), y = input(1), z = input(2);
    T real = N::of(splat(1)), imaginary{}, real_slope{}, imaginary_slope{};  // slopes along x
    Vec dx{}, dy{}, dz{};
    for (int m = 0; m < degree; ++m) {
      T p = N::of(splat(kRecurrence.start[m])), p_before{}, slope{}, slope_before{};
      for (int l = m; l < degree; ++l) {
        if (l > m) {
          const float rise = kRecurrence.rise[l][m], fall = kRecurrence.fall[l][m];
          const T next = rise * z * p - fall * p_before;
          const T next_slope = rise * (z * slope + p) - fall * slope_before;
          p_before = p, p = next, slope_before = slope, slope = next_slope;
        }
        const Index of_real = (l * l + l + m) * t.pitch + i;
        const Index of_imaginary = (l * l + l - m) * t.pitch + i;
        if constexpr (Gradient) {
          // Both are one feature if m is 0, but then the imaginary terms vanish.
          const Vec a = load(upstream + of_real), b = load(upstream + of_imaginary);
          const Vec along_x = N::highest(p * real_slope), across = N::highest(p * imaginary_slope);
          dx += a * along_x + b * across;
          dy += b * along_x - a * across;
          dz += a * N::highest(slope * real) + b * N::highest(slope * imaginary);
        } else {
          store(t.y + of_imaginary, N::highest(p * imaginary));
          store(t.y + of_real, N::highest(p * real));
        }
      }
      real_slope = float(m + 1) * real;
      imaginary_slope = float(m + 1) * imaginary;
      const T next_real = real * x - imaginary * y;
      imaginary = real * y + imaginary * x;
      real = next_real;
    }
    if constexpr (Gradient) {
      add_to(t.dx + i, 2.f * dx);
      add_to(t.dx + t.pitch + i, 2.f * dy);
      add_to(t.dx + 2 * t.pitch + i, 2.f * dz);
    }
  }
}

inline void encode_harmonics(int degree, const PartTiles& t) {
  if (t.y) (t.v ? apply_harmonics<2, false> : apply_harmonics<1, false>)(degree, t, nullptr);
  if (!t.dx) return;
  if (const float* of_values = t.v ? t.dy_first_order : t.dy)
    apply_harmonics<1, true>(degree, t, of_values);
  if (t.v) apply_harmonics<2, true>(degree, t, t.dy);
}

}  // namespace tdnn::cpu::TDNN_ISA
