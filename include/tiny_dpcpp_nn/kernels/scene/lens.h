// The ray through a pixel of a camera.
#pragma once

#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

enum class Lens { perspective, fisheye, equirectangular };

// A row of the table that rays/_cameras.py makes.
struct Camera {
  float pose[3][4];
  float focal[2], centre[2];
  float k1, k2, k3, p1, p2, k4;
  float lens;
  float reach;  // the undistorted radius up to which the distorted one grows
  float width;

  static constexpr int kColumns = 25;
  static constexpr float kTolerance = 0.05f;  // pixels

  struct Radial {
    float factor, slope;  // and the factor's derivative by r^2
  };
  TDNN_DEVICE Radial radial(float r2) const {
    return {1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4))),
            k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * 4 * k4))};
  }

  // Newton's method inside a shrinking bracket, since on its own it leaps past a fold.
  TDNN_DEVICE float undistort_radius(float seen) const {
    float low = 0, high = reach, r = arch::min(seen, reach);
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
    return error < kTolerance && x * x + y * y <= reach * reach;
  }

  // For angles up to pi, by the series at half the angle. A GPU's fast sine can be a pixel off.
  static TDNN_DEVICE void turn(float angle, float& sine, float& cosine) {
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

  // Writes the origin and the unit direction, which is zero where the lens shows nothing.
  TDNN_DEVICE void write_ray(unsigned pixel, float* ray) const {
    const unsigned columns = unsigned(arch::max(width, 1));
    float x = (pixel % columns + 0.5f - centre[0]) / focal[0];
    float y = (pixel / columns + 0.5f - centre[1]) / focal[1];
    float ahead = 1;
    bool is_seen = true;
    if (Lens(int(lens)) == Lens::equirectangular) {
      float level;
      turn(y, y, level);
      turn(x, x, ahead);
      x *= level;
      ahead *= level;
    } else {
      is_seen = undistort(x, y);
    }
    if (Lens(int(lens)) == Lens::fisheye) {
      const float angle = arch::max(arch::sqrt(x * x + y * y), 1e-12f);
      float sine;
      turn(angle, sine, ahead);
      x *= sine / angle;
      y *= sine / angle;
    }
    float d[3];
    TDNN_UNROLL
    for (int i = 0; i < 3; i++) d[i] = pose[i][0] * x - pose[i][1] * y - pose[i][2] * ahead;
    const float scale = 1 / arch::sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2]);
    TDNN_UNROLL
    for (int i = 0; i < 3; i++) {
      ray[i] = pose[i][3];
      ray[3 + i] = is_seen ? d[i] * scale : 0;
    }
  }
};
static_assert(sizeof(Camera) == Camera::kColumns * sizeof(float));

}  // namespace tdnn::kernels
