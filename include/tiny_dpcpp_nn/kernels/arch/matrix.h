// The matrix step. A unit multiplies tiles of kRows samples by 16 features with 16 x 16 blocks of
// weights, and its sums pack into the next layer's operand without leaving their lane.
//
// A lane holds kRuns runs of kRun consecutive features. Run r starts at (row(r), column()).
//
//   Sums, Tile                    a tile in float32, and in 16-bit pairs
//   load_weights<kLocal>(block)   from local or global memory, laid out by Packing<kLocal>
//   load_blocks(blocks, grid, first)   several adjacent ones, if the packing has kLoadsRuns
//   load_copied(block)            from local memory, laid out as in global memory
//   multiply(sums, tile, weights)
//   save(to, tile), restore(from)   in global memory, as 32 * kRows bytes in an order of its own
//   restore(from, true)           for the last time, so that the cache may drop it first
//   pack_relu(low, high)
//   pack_where(mask, sums)        keeps the sums where a tile of ReLUs is not 0
//
// A weight gradient sums over samples, so its operands are transposed through local memory. A
// block there holds 16 samples, which is 16 / kRows tiles.
//
//   store_local(block, part, tile)
//   store_local(block, even, odd)                  both at once, on XMX with kRows of 8
//   load_deltas(block), load_inputs(block), ones()
//   multiply_outer(gradient, deltas, inputs)
//   add(gradient, gradient)
//   write_gradient(block, gradient, adds)    to global memory
//
// That block is row-major, except on tensor cores: see by_lane_to_row_major(). Those add
// atomically.
//
// Units of 16 rows also have load_local(block), and the tensor cores load_transposed(block) and
// store_local_row(block, row, features). A unit whose kWarps is above 1 has warp_groups.h too.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels {

// A 16 x 16 block of 16-bit values, in a grid of such blocks.
struct Block {
  char* data;
  int pitch;  // half the bytes of a row of the grid

  // `n_across` blocks make a row, and each starts kStep bytes after the last.
  template <int kStep>
  static TDNN_DEVICE Block at(const char* grid, int n_across, int down, int across) {
    return {const_cast<char*>(grid) + down * n_across * 512 + across * kStep, n_across * 256};
  }
};

// Which of a lane's eight values the tensor cores keep in its i-th register.
TDNN_DEVICE constexpr int value_in_register(int i) { return (i & 1) | (i & 2) << 1 | (i & 4) >> 1; }

// They write a gradient in runs of `width` registers, lane after lane. This is where the float at
// `index` belongs in a row-major block.
TDNN_DEVICE int by_lane_to_row_major(unsigned index, unsigned width) {
  const unsigned lane = index / width % 32;
  const unsigned value = value_in_register(index / (32 * width) * width + index % width);
  return (lane / 8 * 4 + value / 4 * 2 + lane / 4 % 2) * 16 + lane % 4 * 4 + value % 4;
}

}  // namespace tdnn::kernels

#if defined(__CUDACC__)
#include "tiny_dpcpp_nn/kernels/arch/tensor_cores.h"
#if TDNN_HOPPER && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#include "tiny_dpcpp_nn/kernels/arch/warp_groups.h"
#endif
#else
#include "tiny_dpcpp_nn/kernels/arch/plain.h"
#include "tiny_dpcpp_nn/kernels/arch/xmx.h"
#endif
