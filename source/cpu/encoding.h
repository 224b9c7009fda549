// Plans an encoding's calls: its sheets, and the blocks of rows that go level by level.
#pragma once

#include <vector>

#include "cpu/call.h"

namespace tdnn::cpu {

// A batch cut into blocks. A worker takes a block through one level after another.
struct Blocks {
  int n_workers;
  Index n_blocks;
  Index pitch;  // of each worker's sheet
  Index sheet_floats;
};

class CpuEncoding final : public Encoding {
 public:
  CpuEncoding(const Kernels& kernels, const EncodingSpec& spec, DType dtype);
  CpuEncoding(const CpuEncoding&) = delete;  // parts_ points into spec_

  std::size_t workspace_bytes(const Forward& call, int n_threads) const override;
  std::size_t workspace_bytes(const EncodingBackward& call, int n_threads) const override;
  void forward(const Forward& call, const Context& context) const override;
  void backward(const EncodingBackward& call, const Context& context) const override;

  // The features go to the sheet, and to call.y if that is present.
  EncodingJob make_job(const Forward& call) const;
  // `extra_cost` is that of whatever else the caller does with each tile.
  Blocks plan_blocks(const EncodingJob& job, Index n_rows, int n_threads,
                     Index extra_cost = 0) const;
  // Checks that the inputs are there, and readies the memory of the results.
  void prepare(const EncodingJob& job, Index n_rows) const;

 private:
  EncodingJob make_job(const EncodingBackward& call) const;
  EncodingJob make_job(const EncodingBackward& call, bool has_y) const;
  bool wants_table_gradient(const EncodingBackward& call) const;
  Index slab_tiles(const EncodingJob& job, Index n_rows, int n_threads) const;
  void encode(const EncodingJob& job, Index n_rows, const Context& context) const;

  const Kernels& kernels_;
  EncodingSpec spec_;
  DType dtype_;
  std::vector<Part> parts_;
  std::vector<InputAxis> axes_;
  Index n_params_;
  Index tile_cost_ = 0;
};

}  // namespace tdnn::cpu
