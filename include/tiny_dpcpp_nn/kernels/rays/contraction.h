// nerfacc 0.3's two maps of all of space into the unit cube. Rays are given in coordinates in which
// the region of interest is [-1, 1]^3.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/rays/boxes.h"

namespace tdnn::kernels {

// Each map has `at`, the image of a ray's point, and `bounds`, a box round the image of a part of
// the ray. That part is curved, and marching may skip it only if the whole box is empty.

struct TanhContraction {
  // tanh(v / 2) / 2 + 1 / 2, for v within 20 of 0. A CPU takes e^-v as a power of 2 times a ratio
  // of two cubics, whose division then merges with that of 1 / (1 + e^-v).
  static TDNN_DEVICE float logistic(float v) {
    if constexpr (arch::kLanes > 1) return arch::inverse(1 + arch::exp(-v));
    constexpr float kLn2 = 0.693147181f, kRounder = 0x1.8p23f + 127;
    const float power = v * (-1 / kLn2), shifted = power + kRounder;
    const float f = power - (shifted - kRounder), square = f * f;
    const float even = square + 10 / (kLn2 * kLn2), odd = f * (5 / kLn2 + square * (kLn2 / 12));
    const float whole = bit_cast<float>(bit_cast<unsigned>(shifted) << 23);
    return (even - odd) / ((even - odd) + (even + odd) * whole);
  }

  static TDNN_DEVICE void at(const Ray& ray, float t, float (&y)[3]) {
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float v = ray.at(t, a), above = v > -20 ? v : -20;
      y[a] = logistic(above < 20 ? above : 20);
    }
  }

  // Each coordinate moves one way only.
  static TDNN_DEVICE Box bounds(const Ray& ray, float start, float end) {
    float from[3], to[3];
    at(ray, start, from);
    at(ray, end, to);
    return Box::between(from, to);
  }
};

struct SphereContraction {
  // Gives the point, and 1 over its distance from the centre, or over 1 if that is more.
  static TDNN_DEVICE float locate(const Ray& ray, float t, float (&v)[3]) {
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) v[a] = ray.at(t, a);
    const float square = v[0] * v[0] + v[1] * v[1] + v[2] * v[2];
    return square > 1 ? arch::inverse_sqrt(square) : 1;
  }

  static TDNN_DEVICE void at(const Ray& ray, float t, float (&y)[3]) {
    const float inverse = locate(ray, t, y), scale = (0.5f - 0.25f * inverse) * inverse;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) y[a] = y[a] * scale + 0.5f;
  }

  // The image is the nearest point of the unit ball times a factor, and each is bounded on its own.
  // That nearest point moves on an arc, which leaves its chord by less than `sag`.
  static TDNN_DEVICE Box bounds(const Ray& ray, float start, float end) {
    float from[3], to[3], chord = 0;
    const float at_start = locate(ray, start, from), at_end = locate(ray, end, to);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      from[a] *= at_start;
      to[a] *= at_end;
      chord += (to[a] - from[a]) * (to[a] - from[a]);
    }
    const float farthest = arch::min(at_start, at_end), nearest = arch::max(at_start, at_end);
    // A way that crosses the ball's surface bends there, and is bounded by its length alone.
    const float sag = farthest == 1 ? 0 : nearest == 1 ? arch::sqrt(chord) : chord / 4 + 1e-5f;
    const float most = 0.5f - 0.25f * farthest;
    const float least = 0.5f - 0.25f * (nearest < 1 - sag ? nearest * arch::inverse(1 - sag) : 1);
    Box box = Box::between(from, to);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float low = box.low[a] - sag, high = box.high[a] + sag;
      box.low[a] = low * (low < 0 ? most : least) + 0.5f;
      box.high[a] = high * (high < 0 ? least : most) + 0.5f;
    }
    return box;
  }
};

}  // namespace tdnn::kernels
