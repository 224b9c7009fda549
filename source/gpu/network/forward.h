// Plans and launches a network's forward kernel.
#pragma once

#include <optional>

#include "gpu/network/layout.h"

namespace tdnn::gpu {

// What computes a network's input inside its kernel.
struct NetworkSource {
  // The kernel's Source, with a header that includes mlp/passes.h. Under Intel's policy only its
  // constants count.
  KernelName name = {"mlp/passes.h", "mlp::RowSource"};
  int n_encoded = 0;  // the inputs of an encoding, if they are to be prefetched
  std::optional<mlp::Tiling> tiling = {};  // of forward, in place of the planner's
};

class ForwardPass {
 public:
  explicit ForwardPass(const NetworkLayout& layout, NetworkSource source = {});

  std::size_t workspace_bytes() const;

  template <class SourceArgs = mlp::NoSourceArgs>
  void launch(const Forward& call, const Context& context, const mlp::Encoded& encoded = {},
              const SourceArgs& source = {}) const {
    if (call.n_rows == 0) return;
    char* packed = static_cast<char*>(context.workspace);
    if (!tiling_.ring && !tiling_.resident) packed = layout_.place_packed(packed, false);
    mlp::ForwardArgs<SourceArgs> args{
        shape_of(call, encoded),
        {0, 0, layout_.own(call.params), packed, call.x, layout_.spec.input_padding, encoded},
        call.y,
        source};
    const Kernel& kernel = kernel_for(args.shape);
    pack(call.params, packed, context.stream);

    const Index group_rows = tiling_.sub_groups * tiling_.tiles * layout_.tile_rows;
    const Index n_groups = std::min<Index>(
        divide_up(call.n_rows, group_rows),
        tiling_.ring ? most_wide_groups() : layout_.info().n_groups(kernel.groups_per_core()));
    const Index step = layout_.rows_per_launch(1, n_groups, group_rows);
    for (Index& row = args.pass.first_row; row < call.n_rows; row += step) {
      args.pass.end_row = std::min(row + step, call.n_rows);
      kernel.launch(n_groups, args, context.stream);
    }
  }

 private:
  void pack(const float* params, char* packed, void* stream) const;
  Index group_record_bytes() const;
  Index most_wide_groups() const;
  mlp::ForwardShape shape_of(const Forward& call, const mlp::Encoded& encoded) const;
  int access(const Matrix& matrix, int n_columns) const;
  const Kernel& kernel_for(const mlp::ForwardShape& shape) const;

  NetworkLayout layout_;
  NetworkSource source_;
  mlp::Tiling tiling_;
  KernelsByShape<mlp::ForwardShape> kernels_;
};

}  // namespace tdnn::gpu
