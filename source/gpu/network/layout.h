// A network as its kernels see it, and what the plans of both passes share.
#pragma once

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "gpu/network/planner.h"

namespace tdnn::gpu {

// A very deep or wide network gets fewer work-groups rather than more scratch memory than this.
constexpr Index kMaxScratchBytes = Index(256) << 20;

template <class Ints>
std::array<int, sizeof(Ints) / sizeof(int)> as_array(const Ints& ints) {
  std::array<int, sizeof(Ints) / sizeof(int)> values;
  std::memcpy(values.data(), &ints, sizeof(Ints));
  return values;
}

// The same as template arguments.
template <class Ints>
std::string fields(const Ints& ints) {
  std::string text;
  for (int value : as_array(ints)) text += (text.empty() ? "" : ",") + std::to_string(value);
  return text;
}

// The constants of a Specialized shape.
template <class Shape>
std::vector<int> constants_of(const Shape& shape) {
  const auto values = as_array(shape);
  return {values.begin() + mlp::kFirstConstant, values.end()};
}

struct NetworkLayout {
  NetworkLayout(std::shared_ptr<Device> device, const NetworkSpec& spec, DType dtype);

  std::shared_ptr<Device> device;
  const NetworkPlanner* planner;  // of the device's policy
  NetworkSpec spec;
  DType dtype;
  int width;        // the kernel's
  bool needs_tape;  // only the kernels of mlp/taped can run it
  mlp::Layers layers;
  int activation, output_activation;  // as codes
  int n_lanes;                        // in a sub-group
  int tile_rows;                      // samples in a tile

  const DeviceInfo& info() const { return device->info(); }
  bool has_tensor_cores() const { return info().matrix_unit == MatrixUnit::tensor_cores; }
  // The access bits of a matrix. Throws if it is neither float32 nor `dtype`.
  int access(const Matrix& matrix, int n_columns) const;
  // mlp::kCollected or 0, for the result of a kernel that otherwise has `local_bytes`.
  int collected(const Matrix& matrix, int n_columns, const mlp::Tiling& tiling,
                Index local_bytes) const;
  // The bytes in a row of a matrix that can pass through an mlp::Inbox, and otherwise 0.
  int inbox_row_bytes(const Matrix& matrix, int n_columns) const;
  // The most rows in one launch that does `passes` forward passes' worth of work: whole waves.
  Index rows_per_launch(int passes, Index n_groups, Index group_rows) const;

  // The template arguments that name the matrix unit and the width.
  std::string unit(bool teams = false) const;
  std::string unit_and_width(bool teams = false) const;

  std::size_t packed_bytes(bool with_transposed) const;
  // Packs the parameters into `packed`, for a kernel that streams them.
  void pack(const float* params, char* packed, bool with_transposed, void* stream) const;
  void pack(const float* params, char* packed, const mlp::TapeLayout& tape, void* stream) const;
  mlp::Scaling find_maxima(const mlp::MaximaArgs& args, void* stream) const;
  // Adds up the slabs, times *unscale, as the parameters' gradient.
  void reduce(const float* slabs, int n_slabs, const float* unscale, float* dparams,
              void* stream, mlp::Attempt attempt = {}) const;

 private:
  std::string packing_unit() const;
};

// Remembers the kernel for each shape, a struct of ints, so that a call builds no name.
template <class Shape>
class KernelsByShape {
 public:
  template <class Load>
  const Kernel& get(const Shape& shape, Load load) const {
    const std::lock_guard lock(mutex_);
    const Kernel*& kernel = kernels_[as_array(shape)];
    if (!kernel) kernel = &load();
    return *kernel;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::array<int, sizeof(Shape) / sizeof(int)>, const Kernel*> kernels_;
};

}  // namespace tdnn::gpu
