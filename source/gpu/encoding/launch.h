// What the encodings' launches share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gpu/device.h"
#include "tiny_dpcpp_nn/kernels/encoding/args.h"

namespace tdnn::gpu {

// The part of `matrix` from a row and column on. An absent matrix stays absent.
inline Matrix from(Matrix matrix, Index row, int column) {
  const Index element_bytes = matrix.dtype == DType::float32 ? 4 : 2;
  if (matrix.data) {
    matrix.data = static_cast<char*>(matrix.data) + (row * matrix.stride + column) * element_bytes;
  }
  return matrix;
}

// A part's axes, which count from its first input.
inline kernels::InputAxes axes_of(const EncodingPart& part) {
  kernels::InputAxes axes{};
  for (int d = 0; d < std::min(part.n_inputs, kMaxAxes); d++) {
    axes.at[d] = part.axes.empty() ? InputAxis{d, 0, 1} : part.axes[d];
  }
  return axes;
}

// Slopes start at the first address that suits a pair of floats. A row has this many values to
// spare.
constexpr Index kSpareSlopes = 4;
inline Matrix aligned_slopes(Matrix slopes) {
  slopes.data =
      reinterpret_cast<void*>((reinterpret_cast<std::uintptr_t>(slopes.data) + 7) / 8 * 8);
  return slopes;
}

inline Index groups_for(Index n_threads) { return divide_up(n_threads, kernels::kEncodingThreads); }

// The rows that keep a launch under 2^30 threads and clear of the driver's watchdog. `row_work` is
// in the units of DeviceInfo::max_launch_work.
inline Index most_rows(const DeviceInfo& info, Index threads_per_row, double row_work) {
  double limit = double(Index(1) << 30) / double(threads_per_row);
  if (info.max_launch_work > 0) limit = std::min(limit, info.max_launch_work / row_work);
  return std::max(Index(limit), Index(1));
}

// Calls launch(first_row, n_rows) on as few ranges as `most` allows, of nearly equal size.
template <class Launch>
void for_each_range(Index n_rows, Index most, Launch launch) {
  const Index step = divide_up(n_rows, divide_up(n_rows, most));
  for (Index row = 0; row < n_rows; row += step) launch(row, int(std::min(step, n_rows - row)));
}

}  // namespace tdnn::gpu
