// Batches of random pixels.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

// A pool stores the pixels that may be drawn, in parts. Every part draws the same numbers among all
// of them, and fills the rows of the batch whose pixel it stores.
//
// Pixels are also numbered row by row through all the cameras. The stored ones lie in runs: run r
// starts at stored pixel run_starts[r] of this part, which has the number run_pixels[r].
struct DrawPixels : PerThread<DrawPixels> {
  Index n_stored, n_runs, n_cameras, n;
  const Index *run_starts, *run_pixels;
  const unsigned char* bytes;  // RGBA, as one of these two
  Matrix floats;
  const float* stored_depths;
  Index n_before, n_in_pool;
  const Index* first_pixels;  // of each camera
  const float* background;    // random for each ray if absent
  Index seed;
  const Index* device_seed;  // if given, it takes the other's place
  float *offsets, *backgrounds, *colours, *depths;
  Index *cameras, *pixels;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("run_starts", run_starts, n_runs);
    a.input("run_pixels", run_pixels, n_runs);
    a.optional("bytes", bytes, n_stored, 4);
    a.optional("floats", floats, n_stored, 4);
    a.optional("the stored depths", stored_depths, n_stored);
    a.scalar("n_before", n_before);
    a.scalar("n_in_pool", n_in_pool);
    a.input("first_pixels", first_pixels, n_cameras);
    a.optional("background", background, 3);
    a.scalar("seed", seed);
    a.optional("seed", device_seed);
    a.require(n_stored > 0 && n_runs > 0 && n_in_pool > 0 && n_cameras > 0,
              "there is no pixel to draw");
    a.update("offsets", offsets, n);
    a.update("backgrounds", backgrounds, n, 3);
    a.update("colours", colours, n, 3);
    a.update("cameras", cameras, n);
    a.update("pixels", pixels, n);
    if (stored_depths) a.update("depths", depths, n);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 8192; }

  // Scrambles 32 bits. The factor is below 2^31, so that the reference can do it in int64.
  static TDNN_DEVICE unsigned scramble(unsigned x) {
    x = (x ^ x >> 16) * 0x45d9f3bu;
    x = (x ^ x >> 16) * 0x45d9f3bu;
    return x ^ x >> 16;
  }

  // The last of n rising starts that is not above `value`, or else the first.
  static TDNN_DEVICE Index last_start(const Index* starts, Index n, Index value) {
    return bisect(starts + 1, n - 1, [value](Index start) TDNN_INLINE { return start <= value; });
  }

  TDNN_DEVICE float channel(Index stored, int c) const {
    return bytes ? bytes[4 * stored + c] / 255.f : load(floats, stored, c);
  }

  TDNN_DEVICE void compute(Index i) const {
    const Index both = device_seed ? *device_seed : seed;
    const unsigned low = both, high = both >> 32 & 0x7fffffff;
    const unsigned key = scramble(unsigned(i) ^ scramble(low)) ^ high;
    const auto bits = [&](unsigned draw) TDNN_INLINE { return scramble(key + draw * 0x3779b9b1u); };
    const auto uniform = [&](unsigned draw) TDNN_INLINE { return (bits(draw) >> 8) * 0x1p-24f; };

    const Index stored = (Index(bits(0) >> 1) << 32 | bits(1)) % n_in_pool - n_before;
    if (stored < 0 || stored >= n_stored) return;
    const Index run = last_start(run_starts, n_runs, stored);
    const Index pixel = run_pixels[run] + stored - run_starts[run];
    const Index camera = last_start(first_pixels, n_cameras, pixel);
    cameras[i] = camera;
    pixels[i] = pixel - first_pixels[camera];
    offsets[i] = uniform(2);
    if (stored_depths) depths[i] = stored_depths[stored];
    const float alpha = channel(stored, 3);
    TDNN_UNROLL
    for (int c = 0; c < 3; c++) {
      const float behind = background ? background[c] : uniform(3 + c);
      backgrounds[3 * i + c] = behind;
      colours[3 * i + c] = channel(stored, c) * alpha + behind * (1 - alpha);
    }
  }
};

}  // namespace tdnn::kernels
