// A sub-group's rows of a matrix in local memory, where they arrive while it works on the rows
// before. Elements of rows that are narrow or not aligned are also cheaper to read there.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/copies.h"
#include "tiny_dpcpp_nn/kernels/arch/indices.h"
#include "tiny_dpcpp_nn/kernels/mlp/args.h"

namespace tdnn::kernels::mlp {

struct PrefetchBuffer {
  static constexpr int kAllRows = 1 << 20;

  int row_bytes = 0;  // 0 for a kernel that has none
  char* data = nullptr;
  int n_rows = kAllRows;  // a reader takes the last of these for any later row

  TDNN_DEVICE PrefetchBuffer from(int row) const {
    return {row_bytes, data + row * row_bytes, n_rows - row};
  }

  // For a sub-group whose rows are all there.
  TDNN_DEVICE PrefetchBuffer whole_from(int row) const { return {row_bytes, from(row).data}; }

  TDNN_DEVICE float at(int row, int column) const {
    return reinterpret_cast<const float*>(from(row < n_rows ? row : n_rows - 1).data)[column];
  }

  // Starts to copy kCount rows, which follow one another with no gap from an aligned address. Rows
  // past the end are 0.
  template <int kCount>
  TDNN_DEVICE void request(const Matrix& matrix, Index first_row, Index end_row) const {
    if (!row_bytes) return;
    const char* const source = static_cast<const char*>(matrix.data) + first_row * row_bytes;
    arch::sync_sub_group();
    const auto copy = [&](int n_bytes) TDNN_INLINE {
      const int own = 16 * arch::lane();
      const char* const from = arch::offset_by(source, arch::lane(), 16);
      TDNN_UNROLL
      for (int first = 0; first < kCount * row_bytes; first += 16 * arch::kLanes) {
        if (first + 16 <= n_bytes - own) arch::copy(data + own + first, from + first);
      }
      arch::close_batch();
    };
    if (first_row + kCount <= end_row) return copy(kCount * row_bytes);
    const int n_given = first_row < end_row ? int(end_row - first_row) * row_bytes : 0;
    copy(n_given);
    // cp.async could pad by itself, but memcheck then reports errors at the matrix's end.
    TDNN_NO_UNROLL
    for (int at = (n_given & ~15) + 2 * arch::lane(); at < kCount * row_bytes;
         at += 2 * arch::kLanes) {
      *reinterpret_cast<short*>(data + at) =
          at < n_given ? *reinterpret_cast<const short*>(source + at) : 0;
    }
  }

  // Waits for all of the sub-group's buffers.
  static TDNN_DEVICE void receive() {
    arch::wait_for_batches<0>();
    arch::sync_sub_group();
  }
};

// Those of a sub-group in backward, which takes kCount rows at a time. `first` is the first row of
// the whole work-group.
//
// Rows past the end have a dy of 0, and must repeat a real input: the network may overflow at 0.
template <class C, int kCount>
class BackwardBuffers {
  static constexpr int kGroupRows = C::kSubGroups * kCount;

 public:
  TDNN_DEVICE BackwardBuffers(const BackwardShape& shape, char* local)
      : inputs_{C::kIsFixed ? shape.buffered_x : 0, local},
        dy_{C::kIsFixed ? shape.buffered_dy : 0, inputs_.from(kGroupRows << shape.rereads_x).data},
        flip_(C::kIsFixed && shape.rereads_x ? kGroupRows : 0) {}

  TDNN_DEVICE char* end() const { return dy_.from(kGroupRows).data; }

  TDNN_DEVICE void request_input(const Matrix& x, Index first, Index end_row) const {
    if (first >= end_row) return;
    const PrefetchBuffer next = inputs_.from((turn_ ^ flip_) + own_row());
    next.request<kCount>(x, first + real_row(n_real(first, end_row)), end_row);
  }
  TDNN_DEVICE void request_dy(const Matrix& dy, Index first, Index end_row) const {
    if (first < end_row) this->dy(0).template request<kCount>(dy, first + own_row(), end_row);
  }
  TDNN_DEVICE void receive(Index first, Index end_row) {
    if (inputs_.row_bytes || dy_.row_bytes) PrefetchBuffer::receive();
    turn_ ^= flip_;
    n_inputs_ = n_real(first, end_row) - real_row(n_real(first, end_row));
  }

  // Each gives the sub-group's m-th rows. The second is for after the next request.
  TDNN_DEVICE PrefetchBuffer input(int m) const {
    const PrefetchBuffer own{inputs_.row_bytes, inputs_.from(turn_ + own_row()).data, n_inputs_};
    return own.from(m * C::Unit::kRows);
  }
  TDNN_DEVICE PrefetchBuffer input_again(int m) const {
    return flip_ ? input(m) : PrefetchBuffer{};
  }
  TDNN_DEVICE PrefetchBuffer dy(int m) const {
    return {dy_.row_bytes, dy_.from(own_row() + m * C::Unit::kRows).data};
  }

 private:
  static TDNN_DEVICE int own_row() { return arch::sub_group() * kCount; }
  static TDNN_DEVICE int n_real(Index first, Index end_row) {
    return end_row - first < kGroupRows ? int(end_row - first) : kGroupRows;
  }
  // A sub-group that is wholly past the end takes the inputs of the last that is not.
  static TDNN_DEVICE int real_row(int n_real) {
    return own_row() < n_real ? own_row() : unsigned(n_real - 1) / kCount * kCount;
  }

  const PrefetchBuffer inputs_, dy_;
  const int flip_;
  int turn_ = 0, n_inputs_ = 0;
};

}  // namespace tdnn::kernels::mlp
