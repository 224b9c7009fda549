// A ray through the unit cube, in a fixed number of steps. docs/scenes.md has the rules.
//
// Which steps hold a sample is kept as marks: 32 steps to a word, the first in the lowest bit.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/operation.h"

namespace tdnn::kernels {

struct CubePoint {
  float x, y, z;
  float distance;  // from the ray's origin
};

// What the cube stands for: [-1, 1]^3, or all of space with or without a sky behind it.
enum class Space { bounded, with_sky, contracted };

struct CubeRay {
  static constexpr float kNear = 0.05f, kFar = 1000;
  static constexpr float kOpaque = 1e12f;  // a length

  float o[3], d[3];
  float offset, per_step;
  float near, far;  // where it meets [-1, 1]^3
  int n_steps;
  bool is_contracted, has_sky, is_empty;

  TDNN_DEVICE float fraction(int step) const { return (step + offset) * per_step; }

  // What takes a point to the cube, about its centre, from 1 over its largest coordinate or over 1.
  TDNN_DEVICE float scale(float inverse) const {
    return is_contracted ? (0.5f - 0.25f * inverse) * inverse : 0.5f;
  }

  static TDNN_DEVICE float norm(float x, float y, float z) {
    return arch::max(arch::max(arch::abs(x), arch::abs(y)), arch::max(arch::abs(z), 1));
  }

  TDNN_DEVICE CubePoint at(int step) const {
    const float part = fraction(step);
    const float outer = 2 * arch::inverse(arch::max(3 - 3 * part, 2 / kFar));
    const float t =
        !is_contracted ? near + (far - near) * part : kNear + (3 * part < 2 ? 3 * part : outer);
    const float x = o[0] + t * d[0], y = o[1] + t * d[1], z = o[2] + t * d[2];
    const float factor = scale(arch::inverse(norm(x, y, z)));
    return {x * factor + 0.5f, y * factor + 0.5f, z * factor + 0.5f, t};
  }

  // The last sample of an endless ray is opaque, or else fog would have to paint the sky.
  TDNN_DEVICE bool is_sky(int step) const { return has_sky && step == n_steps - 1; }
};

// The arguments that the sampler's operations start with.
struct CubeRays {
  Index n_rays, n_words;
  const float *rows, *offsets;
  int n_steps;
  Space space;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("rays", rows, n_rays, Index(6));
    a.optional("offsets", offsets, n_rays);
    a.scalar("n_steps", n_steps);
    a.scalar("space", space);
    a.require(n_steps > 0 && n_steps <= 65536, "n_steps must be from 1 to 65536");
    n_words = (n_steps + 31) / 32;
    a.require(n_rays * n_words < Index(1) << 26, "rays times steps must be below 2^31");
  }

  TDNN_DEVICE CubeRay operator[](Index ray) const {
    CubeRay c;
    c.offset = offsets ? offsets[ray] : 0.5f;
    c.per_step = 1.f / n_steps;
    c.n_steps = n_steps;
    c.is_contracted = space != Space::bounded;
    c.has_sky = space == Space::with_sky;
    c.near = 0;
    c.far = 1e30f;
    float size = 0, speed = 0;
    TDNN_UNROLL
    for (int i = 0; i < 3; i++) {
      c.o[i] = rows[6 * ray + i];
      c.d[i] = rows[6 * ray + 3 + i];
      size += arch::abs(c.o[i]);
      speed += arch::abs(c.d[i]);
      if (c.is_contracted) continue;
      const float inverse = arch::min(arch::max(1 / c.d[i], -1e9f), 1e9f);
      c.near = arch::max(c.near, -c.o[i] * inverse - arch::abs(inverse));
      c.far = arch::min(c.far, -c.o[i] * inverse + arch::abs(inverse));
    }
    c.is_empty = !(size + speed < 1e20f && speed > 0 && c.near < c.far);
    return c;
  }
};

// The samples that an operation writes. One that is only padding has no length.
struct SampleArrays {
  float *positions, *lengths, *distances;
  Index* ray_indices;

  template <class Arguments>
  void describe(Arguments& a, Index n) {
    a.output(positions, n, 3);
    a.output(lengths, n);
    a.output(distances, n);
    a.output(ray_indices, n);
  }

  TDNN_DEVICE void write(Index i, Index ray, const CubePoint& p, float length) const {
    positions[3 * i] = p.x;
    positions[3 * i + 1] = p.y;
    positions[3 * i + 2] = p.z;
    lengths[i] = length;
    distances[i] = p.distance;
    ray_indices[i] = ray;
  }

  TDNN_DEVICE void write(Index i, Index ray, const CubeRay& along, int step) const {
    const CubePoint p = along.at(step), q = along.at(step + 1);
    const float x = q.x - p.x, y = q.y - p.y, z = q.z - p.z;
    write(i, ray, p, along.is_sky(step) ? CubeRay::kOpaque : arch::sqrt(x * x + y * y + z * z));
  }

  TDNN_DEVICE void pad(Index i, Index ray) const {
    write(i, ray, CubePoint{0.5f, 0.5f, 0.5f, 0}, 0.f);
  }
};

// Clears the lowest set bit, and returns its place.
TDNN_DEVICE int take_mark(unsigned& marks) {
  const unsigned lowest = marks & (0u - marks);
  marks ^= lowest;
  return int(bit_cast<unsigned>(float(lowest)) >> 23) - 127;
}

}  // namespace tdnn::kernels
