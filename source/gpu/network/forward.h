// Plans and launches mlp::Forward.
#pragma once

#include <algorithm>

#include "gpu/network/layout.h"

namespace tdnn::gpu {

class ForwardPass {
 public:
  // `source` names the kernel's Source, with a header that includes mlp/passes.h. Any but the
  // default needs Policy::nvidia. `n_encoded` is the number of inputs of a source that encodes.
  explicit ForwardPass(const NetworkLayout& layout,
                       KernelName source = {"mlp/passes.h", "mlp::RowSource"});
  ForwardPass(const NetworkLayout& layout, KernelName source, const mlp::Tiling& tiling,
              int n_encoded = 0);

  std::size_t workspace_bytes() const;

  template <class SourceArgs = mlp::NoSourceArgs>
  void launch(const Forward& call, const Context& context, const mlp::Encoded& encoded = {},
              const SourceArgs& source = {}) const {
    if (call.n_rows == 0) return;
    char* packed = static_cast<char*>(context.workspace);
    mlp::ForwardArgs<SourceArgs> args{
        shape_of(call, encoded),
        {0, 0, call.params, packed, call.x, layout_.spec.input_padding, encoded},
        call.y,
        source};
    const Kernel& kernel = kernel_for(args.shape);
    pack(call.params, packed, context.stream);

    const Index group_rows = tiling_.sub_groups * tiling_.tiles * layout_.tile_rows;
    const Index n_groups = std::min<Index>(
        divide_up(call.n_rows, group_rows),
        tiling_.ring ? most_taped_groups() : layout_.info().n_cores * kernel.groups_per_core());
    const Index step = layout_.rows_per_launch(1, n_groups, group_rows);
    for (Index& row = args.pass.first_row; row < call.n_rows; row += step) {
      args.pass.end_row = std::min(row + step, call.n_rows);
      kernel.launch(n_groups, args, context.stream);
    }
  }

 private:
  void pack(const float* params, char* packed, void* stream) const;
  Index group_record_bytes() const;
  Index most_taped_groups() const;
  mlp::ForwardShape shape_of(const Forward& call, const mlp::Encoded& encoded) const;
  int access(const Matrix& matrix, int n_columns) const;
  const Kernel& kernel_for(const mlp::ForwardShape& shape) const;

  NetworkLayout layout_;
  KernelName source_;
  mlp::Tiling tiling_;
  int n_encoded_;
  KernelsByShape<mlp::ForwardShape> kernels_;
};

}  // namespace tdnn::gpu
