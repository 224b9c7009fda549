// Elementary functions of vectors, good to a few units in the last place. A NaN gives a NaN.
// Each reduces its argument to a short interval and sums a Taylor series there.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

constexpr float kPi = 3.14159265358979f;

// The coefficients start with the constant term.
template <class... Rest>
TDNN_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

struct Rounded {
  Vec value;
  Uints bits;  // the value in two's complement
};

// To the nearest integer, for |x| < 2^22. Other arguments give nonsense, but defined nonsense.
TDNN_INLINE Rounded round_small(Vec x) {
  constexpr float kShift = 0x1.8p23f;
  const Vec shifted = x + kShift;
  return {shifted - kShift, Uints(shifted) - Uints(splat(kShift))};
}

TDNN_INLINE Vec power_of_two(Uints exponent) { return Vec((exponent + 127) << 23); }

// e^x = 2^exponent * (1 + excess)
struct Exponential {
  Uints exponent;
  Vec excess;
};

TDNN_INLINE Exponential split_exp(Vec x) {
  constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = float(0.6931471805599453 - kLn2High);
  const Rounded n = round_small(x * 1.44269504f);
  const Vec r = x - n.value * kLn2High - n.value * kLn2Low;
  const Vec tail = polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return {n.bits, r * r * tail + r};
}

TDNN_INLINE Vec exp(Vec x) {
  const Exponential e = split_exp(at_most(at_least(x, -110), 90));
  // In two steps, so that the result can be infinite or subnormal.
  const Uints half = Uints(Ints(e.exponent) >> 1);
  return (e.excess + 1.f) * power_of_two(half) * power_of_two(e.exponent - half);
}

// e^x for x <= 0. Results below 1e-30 become 0, which keeps slow subnormals out of the products.
TDNN_INLINE Vec exp_of_negative(Vec x) {
  const Exponential e = split_exp(x);
  const Vec scale = power_of_two(e.exponent);
  return x < -69.f ? Vec{} : e.excess * scale + scale;
}

// e^x - 1 for x <= 0.
TDNN_INLINE Vec expm1_of_negative(Vec x) {
  const Exponential e = split_exp(at_least(x, -20));
  const Vec scale = power_of_two(e.exponent);
  return e.excess * scale + (scale - 1.f);
}

// ln(1 + x) for x from 0 to 1, as 2 artanh(x / (2 + x)).
TDNN_INLINE Vec log1p_of_fraction(Vec x) {
  const Vec s = x / (x + 2.f);
  const Vec visible = at_least(s, 1e-5f);  // so that the square is not subnormal
  return s *
         polynomial(visible * visible, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11, 2.f / 13);
}

TDNN_INLINE Vec tanh(Vec x) {
  const Vec e = expm1_of_negative(-2.f * abs(x));
  return Vec(Uints(abs(e / (e + 2.f))) | (Uints(x) & 0x80000000u));
}

struct SinCos {
  Vec sin, cos;
};

// Of r + quarters * pi/2, for |r| <= pi/4.
TDNN_INLINE SinCos sin_cos_of_reduced(Vec r, Uints quarters) {
  const Vec r2 = r * r;
  const Vec s = r * r2 * polynomial(r2, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880) + r;
  const Vec c = polynomial(r2, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320);
  const Ints odd = (quarters & 1) != 0;
  return {Vec(Uints(odd ? c : s) ^ (quarters & 2) << 30),
          Vec(Uints(odd ? s : c) ^ ((quarters + 1) & 2) << 30)};
}

TDNN_INLINE SinCos sin_cos(Vec x) {
  // The first two pieces of pi/2 are so short that their products with n are exact.
  constexpr float kHigh = 0x1.92p0f, kMiddle = 0x1.fb4p-12f;
  constexpr float kLow = float(1.5707963267948966 - kHigh - kMiddle);
  const Rounded n = round_small(x * (2 / kPi));
  SinCos result =
      sin_cos_of_reduced(x - n.value * kHigh - n.value * kMiddle - n.value * kLow, n.bits);
  const Ints large = abs(x) > 8192.f;
  if (__builtin_expect(any(large), 0)) {
    for (int i = 0; i < kLanes; ++i) {
      if (!large[i]) continue;
      result.sin[i] = __builtin_sinf(x[i]);
      result.cos[i] = __builtin_cosf(x[i]);
    }
  }
  return result;
}

// Of pi * x. The reduction is exact for every x.
TDNN_INLINE SinCos sin_cos_pi(Vec x) {
  x -= 2.f * floor(x * 0.5f + 0.25f);
  const Rounded n = round_small(x + x);
  return sin_cos_of_reduced((x - 0.5f * n.value) * kPi, n.bits);
}

}  // namespace tdnn::cpu::TDNN_ISA
