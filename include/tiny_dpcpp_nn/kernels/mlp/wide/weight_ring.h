// Brings the weights' strips to a work-group in their order, over and over. They pass through a
// ring in local memory, which is refilled several runs ahead of the reader. Resident ones all stay
// there.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/copies.h"
#include "tiny_dpcpp_nn/kernels/arch/indices.h"
#include "tiny_dpcpp_nn/kernels/mlp/page_ring.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/args.h"

namespace tdnn::kernels::mlp {

// The whole work-group makes each call together.
template <class C, bool kIsPaged = C::kWarpGroups && !C::kResident>
class WeightRing {
  using Unit = typename C::Unit;
  static constexpr int kRing = C::kTiling.ring, kRunsInRing = 4;
  static_assert(kRing <= kMaxRing && (kRing & (kRing - 1)) == 0);

 public:
  static constexpr int kMaxRun = kRing / kRunsInRing;

  TDNN_DEVICE WeightRing(const char* strips, const StripLayout& layout, char* local)
      : strips_(strips),
        n_strips_(layout.n_strips()),
        has_layer_loop_(layout.layers.n_hidden > 2),
        local_(local) {
    request(C::kResident ? n_strips_ : kRing);
    if constexpr (C::kResident) {
      wait<0>();
    } else {
      for (int i = 2; i < kRunsInRing; i++) arch::close_batch();
    }
  }

  // Call before each set of rows.
  TDNN_DEVICE void start() {
    if constexpr (C::kResident) first_ = n_read_ = 0;
  }

  // Gives up the last run, and waits for the next, of at most kMaxRun strips. Call refill() once
  // its products have begun.
  TDNN_DEVICE void advance(int n_strips) {
    if constexpr (!C::kResident) wait<kRunsInRing - 2>();
    first_ += n_read_;
    n_free_ = n_read_;
    n_read_ = n_strips;
  }
  TDNN_DEVICE void refill() {
    if constexpr (!C::kResident) request(n_free_);
  }

  TDNN_DEVICE Block block(int strip, int tile) const {
    const char* const first = local_ + wrapped(first_ + strip) * kStripBytes;
    return Block::at<Unit::template Packing<true>::kStep>(first, 1, tile, 0);
  }

  // Call last, so that no copy outlives the work-group.
  static TDNN_DEVICE void finish() { arch::wait_for_batches<0>(); }

 private:
  static TDNN_DEVICE unsigned wrapped(unsigned strip) {
    return C::kResident ? strip : strip % kRing;
  }

  template <int kPending>
  static TDNN_DEVICE void wait() {
    arch::wait_for_batches<kPending>();
    if constexpr (C::kWarpGroups) Unit::publish();
    arch::sync_group();
  }

  TDNN_DEVICE void request(unsigned n_strips) {
    const char* const from = strips_ + Index(next_) * kStripBytes;
    const unsigned first = n_requested_ * kStripBytes;
    for (unsigned i = 16 * arch::thread(); i < n_strips * kStripBytes; i += 16 * C::kThreads) {
      arch::copy(local_ + (C::kResident ? i : (first + i) % (kRing * kStripBytes)), from + i);
    }
    arch::close_batch();
    n_requested_ += n_strips;
    next_ = (next_ + n_strips) % n_strips_;
    if (has_layer_loop_) return;
    // A compiler that follows these through a whole pass takes minutes over it, and then keeps
    // every address in a register. Inside a loop, knowing them gains a tenth.
    n_requested_ = arch::unknown(n_requested_);
    next_ = arch::unknown(next_);
    first_ = arch::unknown(first_);
  }

  const char* const strips_;
  const unsigned n_strips_;
  const bool has_layer_loop_;
  char* const local_;
  unsigned next_ = 0;                     // in global memory
  unsigned first_ = 0, n_requested_ = 0;  // in strips since the launch began
  unsigned n_read_ = 0, n_free_ = 0;
};

// The same for warp groups, each of which goes at its own pace.
template <class C>
class WeightRing<C, true> {
  static constexpr unsigned kRing = C::kTiling.ring, kPages = 8, kPage = kRing / kPages;

 public:
  static constexpr int kMaxRun = kRing / 4;

  TDNN_DEVICE WeightRing(const char* strips, const StripLayout& layout, char* local)
      : pages_(strips, layout.n_strips(), local), has_layer_loop_(layout.layers.n_hidden > 2) {
    arch::sync_group();
  }

  TDNN_DEVICE void start() {}

  TDNN_DEVICE void advance(int n_strips) {
    first_ = has_layer_loop_ ? first_ + n_read_ : arch::unknown(first_ + n_read_);
    n_read_ = n_strips;
    TDNN_NO_UNROLL
    for (; n_received_ * kPage < first_ + n_strips; n_received_++) pages_.wait(n_received_);
  }
  // Each of the first lanes releases one of the pages that lie wholly before this run.
  TDNN_DEVICE void refill() {
    const unsigned turn = n_released_ + arch::lane();
    n_released_ = first_ / kPage;
    if (turn < n_released_) pages_.release(turn);
    arch::sync_sub_group();
  }

  TDNN_DEVICE Block block(int strip, int tile) const {
    const char* const first = pages_.page(0) + (first_ + strip) % kRing * kStripBytes;
    return Block::at<C::Unit::template Packing<true>::kStep>(first, 1, tile, 0);
  }

  TDNN_DEVICE void finish() const { pages_.finish(n_released_); }

 private:
  const PageRing<C, kPages, kPage, kStripBytes> pages_;
  const bool has_layer_loop_;
  unsigned first_ = 0, n_read_ = 0;           // in strips
  unsigned n_received_ = 0, n_released_ = 0;  // in pages
};

}  // namespace tdnn::kernels::mlp
