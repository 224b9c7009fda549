#include "cpu/encoding.h"

#include "cpu/grid_gradient.h"

namespace tdnn::cpu {
namespace {

// Tables up to this size stay in the cache, so a few tiles go through all levels at once.
constexpr Index kCachedParams = 1 << 18;
constexpr Index kCachedBlockTiles = 4;
// Otherwise a slab of rows goes through one level before the next. For each thread its sheet is
// half as large as the table, beyond which it would cost more trips to memory than it saves.
constexpr Index kMinSlabFloats = 1 << 19, kMaxSlabFloats = 10 << 20;

// An odd number of cache lines, so that a tile's lines spread over all sets of the cache.
Index pitch_for(Index n_tiles) { return n_tiles * kTileRows + kMaxLanes; }

}  // namespace

CpuEncoding::CpuEncoding(const Kernels& kernels, const EncodingSpec& spec, DType dtype)
    : kernels_(kernels), spec_(spec), dtype_(dtype) {
  refuse_float16(dtype);
  spec.validate();
  n_params_ = spec.n_params();
  for (const EncodingPart& part : spec_.parts) {
    const int first_input =
        part.axes.empty() ? part.first_input : spec.n_inputs + int(axes_.size());
    const int n_levels = int(part.levels.size());
    axes_.insert(axes_.end(), part.axes.begin(), part.axes.end());
    parts_.push_back({part.kind, first_input, part.n_inputs, part.first_output, part.count,
                      features_per_input(part.kind, part.count), part.scale, part.offset,
                      part.interpolation, part.levels.data(), n_levels,
                      std::min(n_levels, part.n_active_levels), part.first_param});
    tile_cost_ += 32 * kTileRows * Index(part.n_outputs());
    if (part.kind == EncodingKind::grid)
      tile_cost_ += level_cost(parts_.back()) * parts_.back().n_active_levels;
  }
}

EncodingJob CpuEncoding::make_job(const EncodingBackward& call, bool has_y) const {
  const int n_inputs = spec_.n_inputs, n_outputs = spec_.n_outputs();
  const int n_axes = int(axes_.size());
  const bool reads_dy = call.dx.data || call.dparams;
  SheetLayout layout{};
  const auto place = [&](bool present, int n_lines) {
    const int first = layout.n_lines;
    if (present) layout.n_lines += n_lines;
    return present ? first : -1;
  };
  layout.x = place(true, n_inputs + n_axes);
  layout.v = place(call.v.data, n_inputs + n_axes);
  layout.dx = place(call.dx.data, n_inputs + n_axes);
  layout.dy = place(reads_dy, n_outputs);
  layout.dy_first_order = place(reads_dy && call.v.data && call.dy_first_order.data, n_outputs);
  layout.y = place(has_y, n_outputs);
  return {parts_.data(), int(parts_.size()),  axes_.data(), n_axes,  n_inputs,
          n_outputs,     call.params,         layout,       call.x,  call.v,
          call.dy,       call.dy_first_order, call.dx,      call.ddy};
}

EncodingJob CpuEncoding::make_job(const EncodingBackward& call) const {
  return make_job(call, call.ddy.data != nullptr);
}

EncodingJob CpuEncoding::make_job(const Forward& call) const {
  EncodingBackward matrices;
  matrices.params = call.params;
  matrices.x = call.x;
  matrices.ddy = call.y;
  return make_job(matrices, true);
}

void CpuEncoding::prepare(const EncodingJob& job, Index n_rows) const {
  if (job.n_inputs) require_present(job.x.data, "x");
  if (job.n_outputs && job.layout.dy >= 0) require_present(job.dy.data, "dy");
  if (n_params_ && (job.layout.y >= 0 || job.layout.dx >= 0)) require_present(job.params, "params");
  prefer_huge_pages(job.y, n_rows, job.n_outputs);
  prefer_huge_pages(job.dx, n_rows, job.n_inputs);
}

Index CpuEncoding::slab_tiles(const EncodingJob& job, Index n_rows, int n_threads) const {
  const Index n_floats =
      std::min(kMaxSlabFloats, std::max(kMinSlabFloats, n_params_) * std::max(2, n_threads) / 2);
  const Index most =
      std::max<Index>(1, n_floats / (std::max<Index>(1, job.layout.n_lines) * kTileRows));
  const Index n_tiles = std::max<Index>(1, count_tiles(n_rows));
  return divide_up(n_tiles, divide_up(n_tiles, most));
}

Blocks CpuEncoding::plan_blocks(const EncodingJob& job, Index n_rows, int n_threads,
                                Index extra_cost) const {
  const Index n_tiles = count_tiles(n_rows);
  const int n_workers = count_workers(n_tiles, tile_cost_ + extra_cost, n_threads);
  const bool reads_table = job.layout.y >= 0 || job.layout.dx >= 0;
  const Index block_tiles = reads_table && n_params_ > kCachedParams
                                ? divide_up(slab_tiles(job, n_rows, n_threads), n_workers)
                                : kCachedBlockTiles;
  const Index n_blocks = divide_up(divide_up(n_tiles, block_tiles), n_workers) * n_workers;
  return {n_workers, n_blocks, pitch_for(block_tiles), pitch_for(block_tiles) * job.layout.n_lines};
}

void CpuEncoding::encode(const EncodingJob& job, Index n_rows, const Context& context) const {
  const Blocks blocks = plan_blocks(job, n_rows, context.n_threads);
  if (job.layout.n_lines == 0) return;
  require_present(context.workspace, "a workspace");
  prefer_huge_pages(context.workspace, blocks.n_workers * blocks.sheet_floats);
  for_each_item(blocks.n_blocks, blocks.n_workers, context.n_threads, [&](int worker, Index block) {
    float* sheet = static_cast<float*>(context.workspace) + worker * blocks.sheet_floats;
    kernels_.encode(job, share_of({0, n_rows}, block, blocks.n_blocks), {sheet, blocks.pitch});
  });
}

std::size_t CpuEncoding::workspace_bytes(const Forward& call, int n_threads) const {
  const Blocks blocks = plan_blocks(make_job(call), call.n_rows, n_threads);
  return bytes_of(blocks.n_workers * blocks.sheet_floats);
}

void CpuEncoding::forward(const Forward& call, const Context& context) const {
  check_call(call.n_rows, dtype_, {call.x, call.y});
  if (call.n_rows == 0 || !call.y.data) return;
  const EncodingJob job = make_job(call);
  prepare(job, call.n_rows);
  encode(job, call.n_rows, context);
}

bool CpuEncoding::wants_table_gradient(const EncodingBackward& call) const {
  return call.dparams && n_params_;
}

std::size_t CpuEncoding::workspace_bytes(const EncodingBackward& call, int n_threads) const {
  const EncodingJob job = make_job(call);
  if (wants_table_gradient(call)) {
    return bytes_of(pitch_for(slab_tiles(job, call.n_rows, n_threads)) * job.layout.n_lines +
                    GridGradient(kernels_, job, call.n_rows, n_threads).buffer_floats());
  }
  const Blocks blocks = plan_blocks(job, call.n_rows, n_threads);
  return bytes_of(blocks.n_workers * blocks.sheet_floats);
}

void CpuEncoding::backward(const EncodingBackward& call, const Context& context) const {
  check_call(call.n_rows, dtype_,
             {call.x, call.dy, call.v, call.dx, call.ddy, call.dy_first_order});
  if (call.n_rows == 0) {
    if (call.dparams) std::fill_n(call.dparams, n_params_, 0.f);
    return;
  }
  const EncodingJob job = make_job(call);
  prepare(job, call.n_rows);
  if (call.ddy.data || call.dy_first_order.data) require_present(call.v.data, "v");
  if (!wants_table_gradient(call)) return encode(job, call.n_rows, context);

  // Threads first fill one sheet for a slab of rows, each some rows, and then sum the table's
  // gradient from that sheet, each some levels.
  require_present(context.workspace, "a workspace");
  const Index n_tiles = slab_tiles(job, call.n_rows, context.n_threads);
  const Lines sheet{static_cast<float*>(context.workspace), pitch_for(n_tiles)};
  float* buffers = sheet.data + sheet.pitch * job.layout.n_lines;
  prefer_huge_pages(sheet.data, buffers - sheet.data);
  prefer_huge_pages(call.dparams, n_params_);
  const GridGradient gradient(kernels_, job, call.n_rows, context.n_threads);
  for (Index row = 0; row < call.n_rows; row += n_tiles * kTileRows) {
    const Rows slab{row, std::min(call.n_rows, row + n_tiles * kTileRows)};
    const Blocks blocks = plan_blocks(job, slab.end - row, context.n_threads);
    for_each_item(blocks.n_blocks, blocks.n_workers, context.n_threads, [&](int, Index block) {
      const Rows rows = share_of(slab, block, blocks.n_blocks);
      kernels_.encode(job, rows, {sheet.data + (rows.begin - row), sheet.pitch});
    });
    gradient.add(sheet, slab.end - row, row == 0, call.dparams, buffers);
  }
  gradient.finish(call.dparams, buffers);
}

}  // namespace tdnn::cpu
