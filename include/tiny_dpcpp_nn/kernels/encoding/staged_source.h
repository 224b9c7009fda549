// An EncodedSource for forward on tensor cores, whose sub-groups take 32 rows. Harmonics and
// OneBlob's bins share most of their work, which the four lanes of a row would each repeat. So here
// a lane computes a whole row, and local memory hands its features to the lanes that multiply them.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/network_source.h"

namespace tdnn::kernels {

template <class Source>
struct StagedSource;

// The encoding has no grid, and its features are not kept.
template <class Parts>
struct StagedSource<EncodedSource<Parts>> : EncodedSource<Parts> {
  template <class C>
  class Stage {
    static_assert(C::kTiles == 2);

   public:
    TDNN_DEVICE Stage(mlp::NoSourceArgs, const mlp::Pass& pass, Index, char* data)
        : pass_(pass), data_(data) {}

    TDNN_DEVICE void begin(Index) {}

    // Call it for m = 0 and then for 1.
    TDNN_DEVICE typename C::Tile load(const mlp::Rows<C>& x, Index first_row, int m, int tile,
                                      const mlp::PrefetchBuffer& buffer) const {
      const TileAt<WholeRows> at{first_row, pass_.end_row, tile, buffer};
      if (only_copies(at)) {
        return StagedSource::load(pass_, x, first_row + 16 * m, tile, buffer.from(16 * m));
      }
      if (m == 0) {
        typename WholeRows::Sums features{};
        Parts::for_each([&](auto kind, const FusedPart& part) TDNN_INLINE {
          if (at.meets(part)) Fused<decltype(kind)>::fill(part, at, pass_.encoded.x, features);
        });
        arch::sync_sub_group();
        C::Unit::store_local_row(block(arch::lane() / 16), arch::lane() % 16, features);
        arch::sync_sub_group();
      }
      return C::Unit::load_local(block(m));
    }

   private:
    TDNN_DEVICE Block block(int m) const { return Block::at<0>(data_, 1, m, 0); }

    const mlp::Pass& pass_;
    char* const data_;
  };

 private:
  // The layout of a matrix unit, for TileAt.
  struct WholeRows {
    static constexpr int kRun = 16, kRuns = 1;
    using Sums = Vec<float, 16>;
    static TDNN_DEVICE int row(int) { return arch::lane(); }
    static TDNN_DEVICE int column() { return 0; }
  };

  static TDNN_DEVICE bool only_copies(const TileAt<WholeRows>& at) {
    bool does = true;
    Parts::for_each([&](auto kind, const FusedPart& part) TDNN_INLINE {
      constexpr EncodingKind kKind = decltype(kind)::kKind;
      does &= !at.meets(part) || kKind == EncodingKind::identity || kKind == EncodingKind::constant;
    });
    return does;
  }
};

}  // namespace tdnn::kernels
