// What lies between a radiance field's two networks. A sample's first feature is the logarithm of
// its density, and the colour network reads its features followed by those of its ray.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/vectors.h"
#include "tiny_dpcpp_nn/kernels/rays/packing.h"

namespace tdnn::kernels {

constexpr float kMaxLogDensity = 15;

// An item is a piece of a joined row: 16 bytes if all the rows allow that, else one element. A
// sample whose ray is out of range gets NaN, in its density too, since a ReLU may turn NaN into 0.
struct JoinFeatures : PerThread<JoinFeatures> {
  Index n_samples, n_rays, n_own, n_shared;
  Matrix own, shared;
  const Index* ray_indices;
  float* densities;
  Matrix joined;
  int element_bytes, piece, n_pieces;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("features", own, n_samples, n_own);
    a.input("ray_features", shared, n_rays, n_shared);
    a.input("ray_indices", ray_indices, n_samples);
    a.require(n_own > 0, "features must have a column");
    a.require(n_rays > 0 || n_samples == 0, "ray_features must have a row");
    joined.dtype = own.dtype;
    a.output(densities, n_samples);
    a.output(joined, n_samples, n_own + n_shared);
    element_bytes = own.dtype == DType::float32 ? 4 : 2;
    const Index sizes = (n_own | n_shared | own.stride | shared.stride) * element_bytes;
    const bool is_aligned = (sizes | Index(own.data) | Index(shared.data)) % 16 == 0;
    piece = is_aligned && own.dtype == shared.dtype ? 16 / element_bytes : 1;
    n_pieces = int((n_own + n_shared) / piece);
    a.require(n_items() < Index(1) << 32, "there are too many features for one call");
  }
  Index n_items() const { return n_samples * n_pieces; }
  Index item_cost() const { return 64; }

  TDNN_DEVICE int* address(const Matrix& m, Index row, int column) const {
    char* data = static_cast<char*>(m.data);
    return reinterpret_cast<int*>(data + (row * m.stride + column) * element_bytes);
  }

  TDNN_DEVICE void compute(Index item) const {
    const Index i = unsigned(item) / unsigned(n_pieces);
    const int column = int(item - i * n_pieces) * piece;
    const bool is_own = column < n_own;
    const Index ray = ray_indices[i];
    const bool is_ray = ray >= 0 && ray < n_rays;
    if (!is_own && !is_ray) {
      for (int c = 0; c < piece; c++) store(joined, i, column + c, not_a_number());
    } else if (piece == 1) {
      store(joined, i, column, is_own ? load(own, i, column) : load(shared, ray, column - n_own));
    } else {
      const int* from = is_own ? address(own, i, column) : address(shared, ray, column - n_own);
      arch::store_vector(address(joined, i, column), arch::load_vector<4>(from));
    }
    if (column == 0) {
      const float logarithm = is_ray ? load(own, i) : not_a_number();
      densities[i] = arch::exp(logarithm > kMaxLogDensity ? kMaxLogDensity : logarithm);
    }
  }
};

// The gradient of the samples' own features. With `distances`, it is scaled by their square, up to
// 1. An item is up to four columns.
struct JoinFeaturesBackward : PerThread<JoinFeaturesBackward> {
  Index n_samples, n_own;
  const float *densities, *d_densities, *distances;
  Matrix d_joined, d_own;

  template <class Arguments>
  void describe(Arguments& a) {
    a.input("densities", densities, n_samples);
    a.input("d_densities", d_densities, n_samples);
    a.input("d_joined", d_joined, n_samples, n_own);
    a.optional("distances", distances, n_samples);
    d_own.dtype = d_joined.dtype;
    a.output(d_own, n_samples, n_own);
    a.require(n_items() < Index(1) << 32, "there are too many features for one call");
  }
  Index n_items() const { return n_samples * ((n_own + 3) / 4); }
  Index item_cost() const { return 128; }

  TDNN_DEVICE void compute(Index item) const {
    const unsigned n_pieces = unsigned(n_own + 3) / 4;
    const Index i = unsigned(item) / n_pieces;
    const int first = int(item - i * n_pieces) * 4;
    const float scale = distances ? arch::min(distances[i] * distances[i], 1) : 1;
    const float through_density = first == 0 ? d_densities[i] * densities[i] : 0;
    TDNN_UNROLL
    for (int c = 0; c < 4; c++) {
      if (first + c >= n_own) break;
      store(d_own, i, first + c,
            scale * (load(d_joined, i, first + c) + (c ? 0 : through_density)));
    }
  }
};

}  // namespace tdnn::kernels
