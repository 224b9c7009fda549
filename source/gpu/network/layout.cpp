#include "gpu/network/layout.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tdnn::gpu {
namespace {

constexpr int kMaxNarrowWidth = 128;

std::string unit_name(MatrixUnit unit, DType dtype, bool warp_groups = false) {
  const char* names[] = {"TensorCores", "Xmx8", "Xmx16", "Plain"};
  return (warp_groups ? "WarpGroups" : names[int(unit)]) +
         std::string(dtype == DType::float16 ? "<Half>" : "<Bfloat>");
}

int activation_code(const NetworkSpec& spec, Activation kind) {
  const float factor = spec.factor_of(kind);
  int bits;
  std::memcpy(&bits, &factor, sizeof bits);
  return (bits & ~mlp::kActivationBits) | int(kind);
}

bool is_one_piece(const Matrix& matrix, int n_columns) {
  return matrix.data && matrix.stride == n_columns &&
         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
}

}  // namespace

NetworkLayout::NetworkLayout(std::shared_ptr<Device> owner, const NetworkSpec& network, DType type)
    : device(std::move(owner)),
      planner(&NetworkPlanner::of(info().policy)),
      spec(network),
      dtype(type),
      first_bias(spec.n_weights()) {
  spec.validate();
  if (dtype != DType::float16 && dtype != DType::bfloat16) {
    throw std::invalid_argument("a fused network on a GPU must be float16 or bfloat16");
  }
  if (!info().multiplies(dtype)) {
    throw std::invalid_argument(
        "a fused network needs sm_75 in float16 and sm_80 in bfloat16, and this is " +
        info().description);
  }
  // One matrix runs as a linear hidden layer, then an identity.
  const bool single = spec.n_hidden_layers == 0;
  LayerTable table = spec.layers();
  if (single) {
    table.width = table.rows(0);
    table.n_hidden = 1;
  }
  is_wide = table.width > kMaxNarrowWidth || table.skips;
  if (single && is_wide) {
    throw std::invalid_argument(
        "a fused network with no hidden layer has at most 128 outputs on a GPU, got " +
        std::to_string(spec.n_outputs));
  }
  for (width = 16; width < table.width;) width *= 2;
  if (is_wide) width = 16 * mlp::kStripTiles * mlp::strips_down(mlp::tiles_of(table.width));
  layers = {table, width / 16, single};
  activation = activation_code(spec, single ? Activation::none : spec.activation);
  output_activation = activation_code(spec, spec.output_activation);

  const MatrixUnit unit = info().matrix_unit;
  n_lanes = unit == MatrixUnit::tensor_cores ? 32 : unit == MatrixUnit::xmx16 ? 16 : 8;
  tile_rows = std::min(n_lanes, 16);
}

std::optional<std::pair<NetworkLayout, NetworkLayout>> NetworkLayout::split(
    Index most_bytes) const {
  const Index bytes = layers.packed_bytes();
  // Between segments, a row has no padding.
  if (is_wide || bytes <= most_bytes || spec.width % 16 || spec.n_hidden_layers < 3) return {};
  const auto bytes_before = [&](int layer) {
    return Index(layers.first_block(layer)) * mlp::kBlockBytes;
  };
  const Index even_share = bytes / divide_up(bytes, most_bytes);
  int cut = 2;  // the first layer of the rest
  while (cut + 1 < spec.n_hidden_layers && bytes_before(cut) < even_share &&
         bytes_before(cut + 1) <= most_bytes)
    cut++;
  if (bytes_before(cut) > most_bytes || bytes - bytes_before(spec.n_hidden_layers - 1) > most_bytes)
    return {};

  NetworkSpec first = spec, rest = spec;
  first.n_hidden_layers = cut - 1;
  first.output_activation = spec.activation;
  first.n_outputs = rest.n_inputs = spec.width;
  rest.n_hidden_layers -= cut;
  std::pair<NetworkLayout, NetworkLayout> segments{{device, first, dtype}, {device, rest, dtype}};
  segments.first.first_weight = first_weight;
  segments.first.first_bias = first_bias;
  segments.second.first_weight = first_weight + first.n_weights();
  segments.second.first_bias = first_bias + cut * spec.width;
  return segments;
}

Matrix NetworkLayout::between(void* workspace) const {
  return {workspace ? workspace : placeholder(), spec.width, dtype};
}

int NetworkLayout::access(const Matrix& matrix, int n_columns) const {
  if (!matrix.data) return 0;
  const bool is_float = matrix.dtype == DType::float32;
  if (!is_float && matrix.dtype != dtype) {
    throw std::invalid_argument("a network's matrices must be float32 or of its own dtype");
  }
  const int size = is_float ? 4 : 2;
  const int alignment = has_tensor_cores() ? 4 * size : 16;
  const bool aligned = reinterpret_cast<std::uintptr_t>(matrix.data) % alignment == 0 &&
                       matrix.stride * size % alignment == 0;
  const bool is_even = has_tensor_cores() && n_columns % 2 == 0 && matrix.stride % 2 == 0 &&
                       reinterpret_cast<std::uintptr_t>(matrix.data) % (2 * size) == 0;
  return mlp::kPresent | (is_float ? mlp::kFloat32 : 0) |
         (aligned && n_columns >= 16 ? mlp::kVectors : 0) |
         (aligned && n_columns % 16 == 0 ? mlp::kWholeTiles : 0) | (is_even ? mlp::kEven : 0);
}

int NetworkLayout::collected(const Matrix& matrix, int n_columns, const mlp::Tiling& tiling,
                             Index local_bytes) const {
  const int bits = access(matrix, n_columns);
  const bool gains = !(bits & mlp::kVectors) && n_columns > 16 && is_one_piece(matrix, n_columns);
  local_bytes += collected_bytes(tiling, bits | mlp::kCollected, n_columns);
  return gains && planner->has_room(*this, tiling, local_bytes) ? mlp::kCollected : 0;
}

int NetworkLayout::buffered_row_bytes(const Matrix& matrix, int n_columns) const {
  if (!info().copies_in_background || !is_one_piece(matrix, n_columns)) return 0;
  return n_columns * (matrix.dtype == DType::float32 ? 4 : 2);
}

Index NetworkLayout::rows_per_launch(int passes, Index n_groups, Index group_rows) const {
  if (info().max_launch_work <= 0) return std::numeric_limits<Index>::max() / 2;
  // A narrow layer costs more in activations and memory than in products.
  const double row_work = double(passes) * layers.n_blocks() * 256 * std::max(1, 64 / width);
  const double work = info().max_launch_work * std::min(1., double(n_groups) / info().n_cores);
  const Index wave_rows = n_groups * group_rows;
  return std::max<Index>(1, Index(work / row_work) / wave_rows) * wave_rows;
}

std::string NetworkLayout::unit(bool warp_groups) const {
  return unit_name(info().matrix_unit, dtype, warp_groups);
}

// Intel's units pack alike.
std::string NetworkLayout::packing_unit() const {
  return unit_name(has_tensor_cores() ? MatrixUnit::tensor_cores : MatrixUnit::plain, dtype);
}

std::string NetworkLayout::unit_and_width(bool warp_groups) const {
  return unit(warp_groups) + "," + std::to_string(width);
}

char* NetworkLayout::place_packed(char* room, bool with_transposed) const {
  const std::uint64_t to_boundary = std::uint32_t(-reinterpret_cast<std::uintptr_t>(room));
  return reads_near() && to_boundary < packed_bytes(with_transposed) ? room + to_boundary : room;
}

std::size_t NetworkLayout::packed_bytes(bool with_transposed) const {
  return std::size_t(layers.packed_bytes()) +
         (with_transposed ? std::size_t(layers.n_blocks()) * mlp::kBlockBytes : 0);
}

std::string NetworkLayout::narrow_backward_reader() const {
  if (info().matrix_unit != MatrixUnit::xmx16) return "";
  return dtype == DType::float16 ? "XmxBackward<Half,16>" : "XmxBackward<Bfloat,16>";
}

void NetworkLayout::pack(const float* params, char* packed, bool with_transposed, void* stream,
                         const std::string& reader) const {
  const std::string type = reader.empty() ? packing_unit() : reader;
  const Kernel& kernel =
      device->kernel({"mlp/params.h", "mlp::Pack<" + type + ">"}, {mlp::kHelperThreads});
  kernel.launch(divide_up(Index(layers.n_blocks()) * 128, mlp::kHelperThreads),
                mlp::PackArgs{layers, own(params), packed, with_transposed}, stream);
}

void NetworkLayout::pack(const float* params, char* packed, const mlp::StripLayout& strips,
                         void* stream) const {
  const Kernel& kernel = device->kernel(
      {"mlp/wide/pack.h", "mlp::PackStrips<" + packing_unit() + ">"}, {mlp::kHelperThreads});
  kernel.launch(strips.n_strips() + mlp::kMaxRing, mlp::PackStripsArgs{strips, own(params), packed},
                stream);
}

mlp::Scaling NetworkLayout::find_maxima(const mlp::MaximaArgs& args, void* stream) const {
  const Index n_values = args.n_rows * (args.dy_columns + (args.v.data ? args.v_columns : 0));
  // A thread reads 16 values at once if they are adjacent, and otherwise one after another.
  const int n_each = args.dy.stride == args.dy_columns ? 16 : 1;
  const Index n_threads = std::max<Index>(divide_up(n_values, n_each), args.n_zeroed / 16);
  const int n_groups =
      int(std::min<Index>(mlp::kMaxima, divide_up(n_threads, mlp::kHelperThreads)));
  device->kernel({"mlp/scaling.h", "mlp::Maxima"}, {mlp::kHelperThreads, 256})
      .launch(n_groups, args, stream);
  return {args.maxima, n_groups};
}

void NetworkLayout::reduce(const float* slabs, int n_slabs, const float* unscale, float* dparams,
                           void* stream, mlp::Attempt attempt) const {
  // A work-group takes less of a slab until it needs one round of loads, or the cores are full.
  int log2_runs = 6;
  const auto n_groups = [&] { return layers.slab_floats() / 4 >> log2_runs; };
  while (log2_runs > 1 && n_slabs > (mlp::kReduceLoads * mlp::kHelperThreads >> log2_runs) &&
         n_groups() < info().n_cores) {
    log2_runs--;
  }
  const int lane_width = !has_tensor_cores() ? 0 : info().vector_atomics ? 4 : 1;
  device->kernel({"mlp/reduce.h", "mlp::Reduce"}, {mlp::kHelperThreads, mlp::kHelperThreads * 16})
      .launch(n_groups(),
              mlp::ReduceArgs{layers, slabs, n_slabs, log2_runs, lane_width, unscale, own(dparams),
                              attempt},
              stream);
}

}  // namespace tdnn::gpu
