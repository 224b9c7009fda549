// A sub-group's rows of a matrix in local memory, where they arrive while it works on the rows
// before. Elements of rows that are narrow or not aligned are also cheaper to read there.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/copies.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

struct Inbox {
  int row_bytes = 0;  // 0 for a kernel that has none
  char* data = nullptr;

  TDNN_DEVICE Inbox from(int row) const { return {row_bytes, data + row * row_bytes}; }

  // Starts to copy kCount rows, which follow one another with no gap from an aligned address. Rows
  // past the end are 0.
  template <int kCount>
  TDNN_DEVICE void request(const Matrix& matrix, Index first_row, Index end_row) const {
    if (!row_bytes) return;
    const char* const source = static_cast<const char*>(matrix.data) + first_row * row_bytes;
    arch::sync_sub_group();
    if (first_row + kCount <= end_row) {
      TDNN_UNROLL
      for (int first = 0; first < kCount * row_bytes; first += 16 * arch::kLanes) {
        const int at = first + 16 * arch::lane();
        if (at < kCount * row_bytes) arch::copy(data + at, source + at);
      }
      arch::close_batch();
    } else {
      const int n_given = int(end_row - first_row) * row_bytes / 2;
      _Pragma("unroll 4") for (int i = arch::lane(); i < kCount * row_bytes / 2;
                               i += arch::kLanes) {
        reinterpret_cast<short*>(data)[i] =
            i < n_given ? reinterpret_cast<const short*>(source)[i] : 0;
      }
    }
  }

  // Waits for all of the sub-group's inboxes.
  static TDNN_DEVICE void receive() {
    arch::wait_for_batches<0>();
    arch::sync_sub_group();
  }
};

// Those of a sub-group in backward, which takes kCount rows at a time. A request names the first
// row of the whole work-group.
template <class C, int kCount>
class BackwardInboxes {
  static constexpr int kGroupRows = C::kSubGroups * kCount;

 public:
  TDNN_DEVICE BackwardInboxes(const BackwardShape& shape, char* local)
      : inputs_{C::kIsFixed ? shape.inbox : 0, local},
        dy_{C::kIsFixed ? shape.dy_inbox : 0, inputs_.from(kGroupRows << shape.rereads_inbox).data},
        flip_(C::kIsFixed && shape.rereads_inbox ? kGroupRows : 0) {}

  TDNN_DEVICE char* end() const { return dy_.from(kGroupRows).data; }

  TDNN_DEVICE void request_input(const Matrix& x, Index first, Index end_row) const {
    request(inputs_.from(turn_ ^ flip_), x, first, end_row);
  }
  TDNN_DEVICE void request_dy(const Matrix& dy, Index first, Index end_row) const {
    request(dy_, dy, first, end_row);
  }
  TDNN_DEVICE void receive() {
    if (inputs_.row_bytes || dy_.row_bytes) Inbox::receive();
    turn_ ^= flip_;
  }

  // Each gives the sub-group's m-th rows. The second is for after the next request.
  TDNN_DEVICE Inbox input(int m) const { return inputs_.from(turn_ + own_row(m)); }
  TDNN_DEVICE Inbox input_again(int m) const { return flip_ ? input(m) : Inbox{}; }
  TDNN_DEVICE Inbox dy(int m) const { return dy_.from(own_row(m)); }

 private:
  static TDNN_DEVICE int own_row(int m) { return arch::sub_group() * kCount + m * C::Unit::kRows; }

  static TDNN_DEVICE void request(const Inbox& all, const Matrix& matrix, Index first,
                                  Index end_row) {
    if (first < end_row)
      all.from(own_row(0)).template request<kCount>(matrix, first + own_row(0), end_row);
  }

  const Inbox inputs_, dy_;
  const int flip_;
  int turn_ = 0;
};

}  // namespace tdnn::kernels::mlp
