// Pages of local memory, through which the copy engine streams the same weights over and over. No
// barrier holds the whole work-group, so its warp groups drift apart, and one multiplies while
// another activates. The last sub-group to release a page has it refilled.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"

namespace tdnn::kernels::mlp {

// The source has n_pieces of kPieceBytes, and a page holds kPieces, which never wrap: the source
// must go on past its end. A turn counts pages from the launch's beginning, and every sub-group
// waits for each and releases it, in order. The barriers follow the pages.
template <class C, unsigned kPages, unsigned kPieces, int kPieceBytes>
class PageRing {
  using Barrier = typename C::Unit::Barrier;
  static constexpr int kPageBytes = kPieces * kPieceBytes, kEach = 32;
  static_assert(kPages * kEach <= kPageBarrierBytes);

 public:
  static constexpr int kBytes = kPages * kPageBytes + kPageBarrierBytes;

  // The whole work-group calls this, and must then pass a barrier.
  TDNN_DEVICE PageRing(const char* source, int n_pieces, char* local)
      : source_(source), n_pieces_(n_pieces), local_(local) {
    if (arch::thread() > 0) return;
    TDNN_NO_UNROLL
    for (unsigned turn = 0; turn < kPages; turn++) {
      filled(turn).set_up(1);
      emptied(turn).set_up(C::kSubGroups);
      *n_released(turn) = 0;
    }
    C::Unit::publish();
    TDNN_NO_UNROLL
    for (unsigned turn = 0; turn < kPages; turn++) request(turn);
  }

  TDNN_DEVICE char* page(unsigned turn) const { return local_ + turn % kPages * kPageBytes; }
  TDNN_DEVICE void wait(unsigned turn) const { filled(turn).wait(turn / kPages); }

  // For one lane of a sub-group whose products have read the page.
  TDNN_DEVICE void release(unsigned turn) const {
    emptied(turn).arrive();
    if (!Barrier::counts_to(C::kSubGroups, n_released(turn))) return;
    emptied(turn).wait(turn / kPages);
    request(turn + kPages);
  }

  // Call last, with the first turn not released, so that no copy outlives the work-group.
  TDNN_DEVICE void finish(unsigned turn) const {
    TDNN_NO_UNROLL
    for (unsigned i = 0; i < kPages; i++) wait(turn + i);
  }

 private:
  TDNN_DEVICE unsigned* n_released(unsigned turn) const {
    return reinterpret_cast<unsigned*>(local_ + kPages * kPageBytes + turn % kPages * kEach);
  }
  TDNN_DEVICE Barrier filled(unsigned turn) const { return Barrier(n_released(turn) + 2); }
  TDNN_DEVICE Barrier emptied(unsigned turn) const { return Barrier(n_released(turn) + 4); }

  TDNN_DEVICE void request(unsigned turn) const {
    const char* const from = source_ + Index(turn * kPieces % n_pieces_) * kPieceBytes;
    filled(turn).arrive_and_copy(page(turn), from, kPageBytes);
  }

  const char* const source_;
  const unsigned n_pieces_;
  char* const local_;
};

}  // namespace tdnn::kernels::mlp
