// Rays through points of cameras' pictures, and the gradient of the cameras' poses.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/scene/lens.h"

namespace tdnn::kernels {

struct CameraInputs {
  Index n_cameras, n_distortions, n;
  const float *poses, *focals, *centres, *distortions, *max_radii;
  const Index *sizes, *lenses;
  const Index* cameras;  // of each ray; if absent, all have `only_camera`
  Index only_camera;
  const Index* pixels;  // counted row by row; if absent, `points` has columns and rows
  const float* points;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("poses", poses, n_cameras, 3, 4);
    a.input("focals", focals, n_cameras, 2);
    a.input("centres", centres, n_cameras, 2);
    a.optional("distortions", distortions, n_cameras, n_distortions);
    a.input("sizes", sizes, n_cameras, 2);
    a.optional("lenses", lenses, n_cameras);
    a.input("max_radii", max_radii, n_cameras);
    a.optional("pixels", pixels, n);
    a.optional("points", points, n, 2);
    a.optional("camera", cameras, n);
    a.scalar("camera", only_camera);
    a.require(!distortions || n_distortions == 6 || n_distortions == 9,
              "distortions must have 6 or 9 columns");
    a.require(!pixels != !points, "there must be either pixels or points");
  }

  TDNN_DEVICE Optics optics(Index camera) const {
    const auto term = [&](int i) TDNN_INLINE {
      return i < n_distortions ? distortions[camera * n_distortions + i] : 0;
    };
    const float *focal = focals + 2 * camera, *centre = centres + 2 * camera;
    return {lenses ? Lens(lenses[camera]) : Lens::perspective,
            {focal[0], focal[1]},
            {centre[0], centre[1]},
            term(0),
            term(1),
            term(2),
            term(3),
            term(4),
            term(5),
            term(6),
            term(7),
            term(8),
            max_radii[camera]};
  }

  struct Sight {
    Index camera = -1;  // if the camera or the pixel is out of range
    bool is_seen;
    float local[3], direction[3];  // in the camera's frame and in the world
    float shrink;                  // that gave the direction its length of 1
  };

  TDNN_DEVICE Sight sight(Index i) const {
    Sight s{};
    const Index camera = cameras ? cameras[i] : only_camera;
    if (camera < 0 || camera >= n_cameras) return s;
    float column, row;
    if (pixels) {
      const unsigned width = sizes[2 * camera], height = sizes[2 * camera + 1], pixel = pixels[i];
      if (pixel != pixels[i] || pixel >= width * height) return s;
      column = pixel % width + 0.5f;
      row = pixel / width + 0.5f;
    } else {
      column = points[2 * i];
      row = points[2 * i + 1];
    }
    s.camera = camera;
    s.is_seen = optics(camera).look(column, row, s.local);
    float square = 0;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float* turn = poses + 12 * camera + 4 * a;
      s.direction[a] = turn[0] * s.local[0] + turn[1] * s.local[1] + turn[2] * s.local[2];
      square += s.direction[a] * s.direction[a];
    }
    s.shrink = 1 / arch::sqrt(square);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) s.direction[a] = s.is_seen ? s.direction[a] * s.shrink : 0;
    return s;
  }
};

// An origin and a unit direction, which is zero where the lens shows nothing. An index out of range
// gives NaN.
struct CameraRays : PerThread<CameraRays>, CameraInputs {
  float* rays;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.output(rays, n, 6);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 2048; }

  TDNN_DEVICE void compute(Index i) const {
    const Sight s = sight(i);
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      rays[6 * i + a] = s.camera < 0 ? not_a_number() : poses[12 * s.camera + 4 * a + 3];
      rays[6 * i + 3 + a] = s.camera < 0 ? not_a_number() : s.direction[a];
    }
  }
};

struct CameraRaysBackward : PerThread<CameraRaysBackward>, CameraInputs {
  Matrix d_rays;
  float* d_poses;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.input("d_rays", d_rays, n, 6);
    int wanted;
    a.scalar("wanted", wanted);
    a.zero_outputs(true);
    a.output(d_poses, n_cameras, 3, 4);
  }
  Index n_items() const { return n; }
  Index item_cost() const { return 4096; }

  TDNN_DEVICE void compute(Index i) const {
    const Sight s = sight(i);
    if (s.camera < 0) return;
    // The direction's length is fixed, so the part of its gradient that lies along it is dropped.
    float along = 0;
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) along += load(d_rays, i, 3 + a) * s.direction[a];
    TDNN_UNROLL
    for (int a = 0; a < 3; a++) {
      const float across = (load(d_rays, i, 3 + a) - along * s.direction[a]) * s.shrink;
      Vec<float, 4> d_row{{0, 0, 0, load(d_rays, i, a)}};
      TDNN_UNROLL
      for (int c = 0; c < 3; c++) d_row[c] = s.is_seen ? across * s.local[c] : 0;
      arch::atomic_add(d_poses + 12 * s.camera + 4 * a, d_row);
    }
  }
};

}  // namespace tdnn::kernels
