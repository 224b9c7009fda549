// Forward's Weights for warp groups, where they outgrow local memory. The first and the last layer
// stay there, and the others take turns in a few pages. The biases are read from the cache.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/copies.h"
#include "tiny_dpcpp_nn/kernels/mlp/narrow/weights.h"
#include "tiny_dpcpp_nn/kernels/mlp/page_ring.h"

namespace tdnn::kernels::mlp {

// Every sub-group must take as many sets of rows as the others.
template <class C>
class PagedWeights {
  using Hidden = typename C::Hidden;
  using Pages = PageRing<C, kLayerPages, 1, C::kHiddenTiles * C::kHiddenTiles * kBlockBytes>;

 public:
  TDNN_DEVICE PagedWeights(const Layers& layers, const char* packed, char* local)
      : layers_(layers),
        packed_(packed),
        ends_(local + Pages::kBytes),
        pages_(packed + offset(1), layers.n_hidden - 1, local) {
    const int n_between = offset(layers.n_hidden) - offset(1);
    const int n_bytes = layers.n_blocks() * kBlockBytes - n_between;
    for (int i = 16 * arch::thread(); i < n_bytes; i += 16 * C::kThreads) {
      arch::copy(ends_ + i, packed + i + (i < offset(1) ? 0 : n_between));
    }
    arch::close_batch();
    arch::wait_for_batches<0>();
    C::Unit::publish();
    arch::sync_group();
  }

  template <class Input, class Use>
  TDNN_DEVICE void first_layer(Input input, Use use) const {
    at(0, ends_).first_layer(input, use);
  }

  template <class Use>
  TDNN_DEVICE void paged_layer(int layer, char*, const Hidden a, Use use) {
    pages_.wait(turn_);
    at(layer, pages_.page(turn_)).later_layer(layer, 0, a, use);
    if (arch::lane() == 0) pages_.release(turn_);
    arch::sync_sub_group();
    turn_++;
  }

  // These two are for the last layer.
  template <class Use>
  TDNN_DEVICE void later_layer(int layer, int first, const Hidden a, Use use) const {
    at(layer, ends_ + offset(1)).later_layer(layer, first, a, use);
  }
  TDNN_DEVICE void output_tile(typename C::Column& sums, int out, const Hidden& a) const {
    at(layers_.n_hidden, ends_ + offset(1)).output_tile(sums, out, a);
  }

  TDNN_DEVICE void finish() const { pages_.finish(turn_); }

 private:
  TDNN_DEVICE int offset(int layer) const { return layers_.first_block(layer) * kBlockBytes; }
  // Weights that find this layer's blocks at `grid`.
  TDNN_DEVICE Weights<C> at(int layer, const char* grid) const {
    return {layers_, grid - offset(layer), packed_};
  }

  const Layers layers_;
  const char* const packed_;
  char* const ends_;
  const Pages pages_;
  unsigned turn_ = 0;
};

}  // namespace tdnn::kernels::mlp
