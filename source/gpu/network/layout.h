// A network as its kernels see it, and what the plans of both passes share.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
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

// The constants of a Specialized shape. A size that is 0 in `sizes` comes with the arguments.
template <class Shape>
std::vector<int> constants_of(const Shape& shape, const LayerTable& sizes = {}) {
  auto values = as_array(shape);
  std::copy_n(as_array(sizes).begin(), mlp::kSizes, values.begin());
  return {values.begin(), values.end()};
}

struct NetworkLayout {
  NetworkLayout(std::shared_ptr<Device> device, const NetworkSpec& spec, DType dtype);

  std::shared_ptr<Device> device;
  const NetworkPlanner* planner;  // of the device's policy
  NetworkSpec spec;
  DType dtype;
  int width;     // the kernel's
  bool is_wide;  // only the kernels of mlp/wide can run it
  mlp::Layers layers;
  int activation, output_activation;  // as codes
  int n_lanes;                        // in a sub-group
  int tile_rows;                      // samples in a tile
  // Among the parameters. Only a segment of a network has any before its own.
  Index first_weight = 0, first_bias;

  // A network whose weights outgrow `most_bytes` runs faster as a first segment whose weights fit,
  // and the rest. Nothing if it is not such a one.
  std::optional<std::pair<NetworkLayout, NetworkLayout>> split(Index most_bytes) const;
  // A matrix between two segments, at the start of a workspace, and its size.
  Matrix between(void* workspace) const;
  std::size_t between_bytes(Index n_rows) const { return aligned_bytes(n_rows * width * 2); }
  template <class Float>
  mlp::Parameters<Float> own(Float* params) const {
    return {params + first_weight, params + first_bias};
  }

  const DeviceInfo& info() const { return device->info(); }
  bool chooses_wide_backward() const {
    return info().choices.wide_backward && width >= 16 * mlp::kStripTiles && !layers.single;
  }
  bool has_tensor_cores() const { return info().matrix_unit == MatrixUnit::tensor_cores; }
  // The access bits of a matrix. Throws if it is neither float32 nor `dtype`.
  int access(const Matrix& matrix, int n_columns) const;
  // mlp::kCollected or 0, for the result of a kernel that otherwise has `local_bytes`.
  int collected(const Matrix& matrix, int n_columns, const mlp::Tiling& tiling,
                Index local_bytes) const;
  // The bytes in a row of a matrix that can pass through an mlp::PrefetchBuffer, and otherwise 0.
  int buffered_row_bytes(const Matrix& matrix, int n_columns) const;
  // The most rows in one launch that does `passes` forward passes' worth of work: whole waves.
  Index rows_per_launch(int passes, Index n_groups, Index group_rows) const;

  // The template arguments that name the matrix unit and the width.
  std::string unit(bool warp_groups = false) const;
  std::string unit_and_width(bool warp_groups = false) const;

  std::size_t packed_bytes(bool with_transposed) const;
  // Arc A's narrow kernels need all of those on one side of a multiple of 4 GiB: see
  // Xmx::load_near(). So they get twice the room, and a place in that.
  bool reads_near() const { return info().matrix_unit == MatrixUnit::xmx8; }
  std::size_t packed_room(bool with_transposed) const {
    return packed_bytes(with_transposed) << reads_near();
  }
  char* place_packed(char* room, bool with_transposed) const;
  // Packs the parameters into `packed`, for a kernel that streams them. `reader` names its
  // matrix unit, if that has a layout of its own.
  void pack(const float* params, char* packed, bool with_transposed, void* stream,
            const std::string& reader = "") const;
  std::string narrow_backward_reader() const;
  void pack(const float* params, char* packed, const mlp::StripLayout& strips, void* stream) const;
  mlp::Scaling find_maxima(const mlp::MaximaArgs& args, void* stream) const;
  // Adds up the slabs, times *unscale, as the parameters' gradient.
  void reduce(const float* slabs, int n_slabs, const float* unscale, float* dparams, void* stream,
              mlp::Attempt attempt = {}) const;

 private:
  std::string packing_unit() const;
};

template <class Shape>
using KernelsByShape = KernelMemo<decltype(as_array(Shape{}))>;

}  // namespace tdnn::gpu
