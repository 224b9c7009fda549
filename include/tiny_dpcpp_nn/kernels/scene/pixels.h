// Rays through given pixels, and batches of random ones. Pixels are numbered row by row, through
// all the cameras.
#pragma once

#include "tiny_dpcpp_nn/kernels/scene/lens.h"

namespace tdnn::kernels {

// The last of n rising starts that is not above `value`, or else the first.
TDNN_DEVICE Index last_start(const Index* starts, Index n, Index value) {
  Index low = 0;
  for (; n > 1; n -= n / 2) low += starts[low + n / 2] <= value ? n / 2 : 0;
  return low;
}

struct CameraTable {
  Index n_cameras;
  const float* rows;
  const Index* first_pixels;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("cameras", rows, n_cameras, Index(Camera::kColumns));
    a.input("first_pixels", first_pixels, n_cameras);
    a.require(n_cameras > 0, "there must be a camera");
  }

  TDNN_DEVICE void write_ray(Index pixel, float* ray) const {
    const Index i = last_start(first_pixels, n_cameras, pixel);
    reinterpret_cast<const Camera*>(rows)[i].write_ray(unsigned(pixel - first_pixels[i]), ray);
  }
};

struct CameraRays : PerThread<CameraRays> {
  CameraTable cameras;
  Index n;
  const Index* pixels;
  float* rays;

  template <class Arguments>
  void describe(Arguments& a) {
    cameras.describe(a);
    a.input("pixels", pixels, n);
    a.output(rays, n, 6);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 2048; }
  TDNN_DEVICE void compute(Index i) const { cameras.write_ray(pixels[i], rays + 6 * i); }
};

// The pixels that may be drawn lie in runs. Run r starts at pixel run_pixels[r], and
// run_starts[r] of them come before it.
struct DrawPixels : PerThread<DrawPixels> {
  CameraTable cameras;
  Index n_pixels, n_runs, n_usable, n, seed;
  const unsigned char* rgba;
  const Index *run_starts, *run_pixels;
  const float* background;  // random for each ray if null
  float *rays, *offsets, *backgrounds, *colours;

  template <class Arguments>
  void describe(Arguments& a) {
    cameras.describe(a);
    a.input("rgba", rgba, n_pixels, Index(4));
    a.input("run_starts", run_starts, n_runs);
    a.input("run_pixels", run_pixels, n_runs);
    a.scalar("n_usable", n_usable);
    a.optional("background", background, Index(3));
    a.scalar("n", n);
    a.scalar("seed", seed);
    a.require(n_pixels > 0 && n_runs > 0 && n_usable > 0, "there is no pixel to draw");
    a.require(n >= 0, "n must not be negative");
    a.output(rays, n, 6);
    a.output(offsets, n);
    a.output(backgrounds, n, 3);
    a.output(colours, n, 3);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 8192; }

  // Scrambles 32 bits. The factor is below 2^31, so that the reference can do it in int64.
  static TDNN_DEVICE unsigned scramble(unsigned x) {
    x = (x ^ x >> 16) * 0x45d9f3bu;
    x = (x ^ x >> 16) * 0x45d9f3bu;
    return x ^ x >> 16;
  }

  TDNN_DEVICE void compute(Index i) const {
    const unsigned key = scramble(unsigned(i) ^ scramble(unsigned(seed))) ^ unsigned(seed >> 32);
    const auto bits = [&](unsigned draw) TDNN_INLINE { return scramble(key + draw * 0x3779b9b1u); };
    const auto uniform = [&](unsigned draw) TDNN_INLINE { return (bits(draw) >> 8) * 0x1p-24f; };

    const Index usable = (Index(bits(0) >> 1) << 32 | bits(1)) % n_usable;
    const Index run = last_start(run_starts, n_runs, usable);
    Index pixel = run_pixels[run] + usable - run_starts[run];
    pixel = pixel >= 0 && pixel < n_pixels ? pixel : 0;
    cameras.write_ray(pixel, rays + 6 * i);
    offsets[i] = uniform(2);
    const float alpha = rgba[4 * pixel + 3] / 255.f;
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) {
      const float behind = background ? background[c] : uniform(3 + c);
      backgrounds[3 * i + c] = behind;
      colours[3 * i + c] = rgba[4 * pixel + c] / 255.f * alpha + behind * (1 - alpha);
    }
  }
};

}  // namespace tdnn::kernels
