// The direction in which a camera's lens sees a point of its picture.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

enum class Lens { perspective, fisheye, equirectangular, equal_area };

struct Optics {
  static constexpr float kTolerance = 0.05f;  // pixels

  Lens lens;
  float focal[2], centre[2];
  float k1, k2, k3, p1, p2, k4;
  float d1, d2, d3;  // of the rational model's denominator
  float max_radius;  // undistorted, up to which the distorted one grows

  struct Radial {
    float factor, slope;  // and the factor's derivative by r^2
  };
  TDNN_DEVICE Radial radial(float r2) const {
    const Radial above{1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))),
                       k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * 4 * k4))};
    if (d1 == 0 && d2 == 0 && d3 == 0) return above;
    const float below = 1 + r2 * (d1 + r2 * (d2 + r2 * d3)), factor = above.factor / below;
    return {factor, (above.slope - factor * (d1 + r2 * (2 * d2 + r2 * 3 * d3))) / below};
  }

  // Newton's method inside a shrinking bracket, since on its own it leaps past a fold.
  TDNN_DEVICE float undistort_radius(float seen) const {
    float low = 0, high = max_radius, r = seen < high ? seen : high / 2;
    for (int i = 0; i < 32; i++) {
      const Radial at = radial(r * r);
      const float excess = r * at.factor - seen;
      if (arch::abs(excess) <= 1e-6f * seen) break;
      low = excess > 0 ? low : r;
      high = excess > 0 ? r : high;
      const float next = r - excess / (at.factor + 2 * r * r * at.slope);
      r = next > low && next < high ? next : (low + high) / 2;
    }
    return r;
  }

  // Moves (x, y) from where it is seen to where it is. False if the lens shows nothing there.
  TDNN_DEVICE bool undistort(float& x, float& y) const {
    const float seen_x = x, seen_y = y, seen = arch::sqrt(x * x + y * y);
    const float shrink = seen > 0 ? undistort_radius(seen) / seen : 1;
    x *= shrink;
    y *= shrink;
    float error = 0;
    for (int i = 0; i <= 8; i++) {
      const float r2 = x * x + y * y;
      const Radial at = radial(r2);
      const float ex = x * at.factor + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) - seen_x;
      const float ey = y * at.factor + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) - seen_y;
      error = arch::abs(ex * focal[0]) + arch::abs(ey * focal[1]);
      if (error < kTolerance / 16 || i == 8) break;
      const float xx = at.factor + 2 * x * x * at.slope + 2 * p1 * y + 6 * p2 * x;
      const float yy = at.factor + 2 * y * y * at.slope + 2 * p2 * x + 6 * p1 * y;
      const float xy = 2 * (x * y * at.slope + p1 * x + p2 * y);
      const float determinant = xx * yy - xy * xy;
      x -= (yy * ex - xy * ey) / determinant;
      y -= (xx * ey - xy * ex) / determinant;
    }
    return error < kTolerance && x * x + y * y <= max_radius * max_radius;
  }

  // By the series at half the angle. A GPU's fast sine can be a pixel off.
  static TDNN_DEVICE void turn(float angle, float& sine, float& cosine) {
    constexpr float kTurn = 6.28318531f;
    angle -= kTurn * arch::floor(angle * (1 / kTurn) + 0.5f);
    float s = 1, c = 1;
    TDNN_UNROLL
    for (int n = 12; n > 0; n -= 2) {
      s = 1 - s * angle * angle * (0.25f / (n * (n + 1)));
      c = 1 - c * angle * angle * (0.25f / (n * (n - 1)));
    }
    s *= angle / 2;
    sine = 2 * s * c;
    cosine = c * c - s * s;
  }

  // From a point in pixels, to a direction in the camera's frame. False if nothing is seen there.
  TDNN_DEVICE bool look(float column, float row, float (&direction)[3]) const {
    float x = (column - centre[0]) / focal[0], y = (row - centre[1]) / focal[1], ahead = 1;
    bool is_seen = true;
    if (lens == Lens::equirectangular || lens == Lens::equal_area) {
      float level = arch::sqrt(arch::max(1 - y * y, 0));  // the cosine of the latitude
      if (lens == Lens::equirectangular) {
        turn(y, y, level);
      } else {
        is_seen = arch::abs(y) <= 1;
      }
      turn(x, x, ahead);
      x *= level;
      ahead *= level;
    } else {
      is_seen = undistort(x, y);
    }
    if (lens == Lens::fisheye) {
      const float angle = arch::max(arch::sqrt(x * x + y * y), 1e-12f);
      float sine;
      turn(angle, sine, ahead);
      x *= sine / angle;
      y *= sine / angle;
    }
    direction[0] = x;
    direction[1] = -y;
    direction[2] = -ahead;
    return is_seen;
  }
};

}  // namespace tdnn::kernels
