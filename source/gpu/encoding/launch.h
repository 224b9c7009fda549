// What the encodings' launches share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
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

// So that what follows in a workspace is aligned.
inline std::size_t aligned_bytes(std::size_t bytes) { return divide_up(bytes, 256) * 256; }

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

// Makes an object for each key, on first use.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) const {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Value>& value = values_[key];
    if (!value) value = make();
    return *value;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<Key, std::unique_ptr<Value>> values_;
};

// Remembers kernels by a small key, which spares each call the building of a name.
class KernelMemo {
 public:
  explicit KernelMemo(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Device& device() const { return *device_; }

  template <class MakeName>
  const Kernel& get(int key, const KernelShape& shape, MakeName make_name) const {
    const std::lock_guard lock(mutex_);
    const Kernel*& kernel = kernels_[key];
    if (!kernel) kernel = &device_->kernel(make_name(), shape);
    return *kernel;
  }

 private:
  std::shared_ptr<Device> device_;
  mutable std::mutex mutex_;
  mutable std::map<int, const Kernel*> kernels_;
};

}  // namespace tdnn::gpu
