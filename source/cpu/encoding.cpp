#include "cpu/encoding.h"

#include "cpu/grid_gradient.h"

namespace tdnn::cpu {
namespace {

// Tables up to this size stay in the cache, so a tile goes through all levels at once.
constexpr Index kCachedParams = 1 << 18;
// Otherwise as many rows as have records of this size go through one level before the next.
constexpr Index kSlabFloats = 5 << 20;

}  // namespace

CpuEncoding::CpuEncoding(const Kernels& kernels, const EncodingSpec& spec)
    : kernels_(kernels), spec_(spec) {
  spec.validate();
  n_params_ = spec.n_params();
  for (const EncodingPart& part : spec_.parts) {
    parts_.push_back({part.kind, part.first_input, part.n_inputs, part.first_output, part.count,
                      part.scale, part.offset, part.interpolation, part.levels.data(),
                      int(part.levels.size()), part.first_param});
    tile_cost_ += 32 * kTileRows * Index(part.n_outputs());
    if (part.kind == EncodingKind::grid)
      tile_cost_ += level_cost(parts_.back()) * parts_.back().n_levels;
  }
}

EncodingJob CpuEncoding::make_job(const EncodingBackward& call, bool has_y) const {
  const int n_inputs = spec_.n_inputs, n_outputs = spec_.n_outputs();
  const bool reads_dy = call.dx.data || call.dparams;
  Record record{};
  const auto place = [&](bool present, Index n_lines) {
    const Index offset = record.size;
    if (present) record.size += n_lines * kTileRows;
    return present ? offset : -1;
  };
  record.x = place(true, n_inputs);
  record.v = place(call.v.data, n_inputs);
  record.dx = place(call.dx.data, n_inputs);
  record.dy = place(reads_dy, n_outputs);
  record.dy_first_order = place(reads_dy && call.v.data && call.dy_first_order.data, n_outputs);
  record.y = place(has_y, n_outputs);
  return {
      parts_.data(), int(parts_.size()),  n_inputs, n_outputs, call.params, record, call.x, call.v,
      call.dy,       call.dy_first_order, call.dx,  call.ddy};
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

void CpuEncoding::check_inputs(const EncodingJob& job) const {
  if (job.n_inputs) require_present(job.x.data, "x");
  if (job.n_outputs && job.record.dy >= 0) require_present(job.dy.data, "dy");
  if (n_params_ && (job.record.y >= 0 || job.record.dx >= 0)) require_present(job.params, "params");
}

Index CpuEncoding::slab_tiles(const EncodingJob& job, Index n_rows) const {
  const Index most = std::max<Index>(1, kSlabFloats / std::max<Index>(1, job.record.size));
  const Index n_tiles = std::max<Index>(1, count_tiles(n_rows));
  return divide_up(n_tiles, divide_up(n_tiles, most));
}

Blocks CpuEncoding::plan_blocks(const EncodingJob& job, Index n_rows, int n_threads,
                                Index extra_cost) const {
  const Index n_tiles = count_tiles(n_rows);
  const int n_workers = count_workers(n_tiles, tile_cost_ + extra_cost, n_threads);
  const bool reads_table = job.record.y >= 0 || job.record.dx >= 0;
  const Index block_tiles =
      reads_table && n_params_ > kCachedParams ? divide_up(slab_tiles(job, n_rows), n_workers) : 4;
  const Index n_blocks = divide_up(divide_up(n_tiles, block_tiles), n_workers) * n_workers;
  return {n_workers, n_blocks, block_tiles * job.record.size};
}

void CpuEncoding::encode(const EncodingJob& job, Index n_rows, const Context& context) const {
  const Blocks blocks = plan_blocks(job, n_rows, context.n_threads);
  if (job.record.size == 0) return;
  require_present(context.workspace, "a workspace");
  for_each_item(blocks.n_blocks, blocks.n_workers, context.n_threads, [&](int worker, Index block) {
    float* records = static_cast<float*>(context.workspace) + worker * blocks.block_floats;
    kernels_.encode(job, share_of({0, n_rows}, block, blocks.n_blocks), records);
  });
}

std::size_t CpuEncoding::workspace_bytes(const Forward& call, int n_threads) const {
  const Blocks blocks = plan_blocks(make_job(call), call.n_rows, n_threads);
  return bytes_of(blocks.n_workers * blocks.block_floats);
}

void CpuEncoding::forward(const Forward& call, const Context& context) const {
  check_call(call.n_rows, {call.x, call.y});
  if (call.n_rows == 0 || !call.y.data) return;
  const EncodingJob job = make_job(call);
  check_inputs(job);
  encode(job, call.n_rows, context);
}

bool CpuEncoding::wants_table_gradient(const EncodingBackward& call) const {
  return call.dparams && n_params_;
}

std::size_t CpuEncoding::workspace_bytes(const EncodingBackward& call, int n_threads) const {
  const EncodingJob job = make_job(call);
  if (wants_table_gradient(call)) {
    return bytes_of(slab_tiles(job, call.n_rows) * job.record.size +
                    GridGradient(kernels_, job, call.n_rows, n_threads).buffer_floats());
  }
  const Blocks blocks = plan_blocks(job, call.n_rows, n_threads);
  return bytes_of(blocks.n_workers * blocks.block_floats);
}

void CpuEncoding::backward(const EncodingBackward& call, const Context& context) const {
  check_call(call.n_rows, {call.x, call.dy, call.v, call.dx, call.ddy, call.dy_first_order});
  if (call.v.data && !spec_.has_second_order()) {
    throw std::invalid_argument("only grids, identities and constants have a second-order kernel");
  }
  if (call.n_rows == 0) {
    if (call.dparams) std::fill_n(call.dparams, n_params_, 0.f);
    return;
  }
  const EncodingJob job = make_job(call);
  check_inputs(job);
  if (call.ddy.data || call.dy_first_order.data) require_present(call.v.data, "v");
  if (!wants_table_gradient(call)) return encode(job, call.n_rows, context);

  // Threads first fill the records of a slab of rows, each some rows, and then sum the table's
  // gradient from all of these records, each some levels.
  require_present(context.workspace, "a workspace");
  const Index n_tiles = slab_tiles(job, call.n_rows);
  float* records = static_cast<float*>(context.workspace);
  float* buffers = records + n_tiles * job.record.size;
  const GridGradient gradient(kernels_, job, call.n_rows, context.n_threads);
  for (Index row = 0; row < call.n_rows; row += n_tiles * kTileRows) {
    const Rows slab{row, std::min(call.n_rows, row + n_tiles * kTileRows)};
    const Blocks blocks = plan_blocks(job, slab.end - row, context.n_threads);
    for_each_item(blocks.n_blocks, blocks.n_workers, context.n_threads, [&](int, Index block) {
      const Rows rows = share_of(slab, block, blocks.n_blocks);
      kernels_.encode(job, rows, records + (rows.begin - row) / kTileRows * job.record.size);
    });
    gradient.add(records, slab.end - row, row == 0, call.dparams, buffers);
  }
  gradient.finish(call.dparams, buffers);
}

}  // namespace tdnn::cpu
