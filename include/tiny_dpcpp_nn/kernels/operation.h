// An operation is a kernel that is not part of a model. It is written once, and runs on every back
// end. docs/internals/architecture.md has the recipe.
//
//   struct Scale : PerThread<Scale> {
//     Index n;
//     const float* x;
//     float factor;
//     float* y;
//
//     template <class Arguments>  // the class in source/operations/arguments.h
//     void describe(Arguments& a) {
//       a.input("x", x, n);
//       a.scalar("factor", factor);
//       a.output(y, n);
//     }
//     Index n_items() const { return n; }
//     TDNN_DEVICE void compute(Index item) const { y[item] = factor * x[item]; }
//   };
//
// Items run in any order, and at the same time.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/exact.h"
#include "tiny_dpcpp_nn/kernels/arch/lanes.h"

namespace tdnn::kernels {

constexpr int kOperationThreads = 128;

// What one launch gets: the items from `begin` up to `end`.
template <class Operation>
struct Launch {
  Index begin;
  Index end;
  Operation operation;
};

template <class Operation, bool kSharesItems>
struct OperationKernel {
  using Args = Launch<Operation>;
  static constexpr bool kIsPerSubGroup = kSharesItems;
  static constexpr bool kHasCpuTwin = false;  // which source/cpu/operations.cpp would call
  static constexpr int kThreads = kOperationThreads;
  static constexpr int kMinGroups = 4;
  static constexpr int kLanes = arch::kLanes;

  // About how many multiply-adds take as long as one item. It decides how many CPU threads share a
  // call, and where a call is split to stay clear of a GPU's watchdog. An operation may hide it.
  Index item_cost() const { return 256; }

  // The CPU's loop is compiled once more for calls of which this is true, and that copy tests
  // nothing that it implies. An operation may hide it.
  TDNN_DEVICE bool is_usual() const { return false; }

  static TDNN_DEVICE void run(const Args& args, char*) {
    const Index group = arch::group();
    const Index item =
        args.begin + (kIsPerSubGroup ? group * (kThreads / kLanes) + arch::sub_group()
                                     : group * kThreads + arch::thread());
    if (item < args.end) args.operation.compute(item);
  }
};

// One thread computes an item.
template <class Operation>
using PerThread = OperationKernel<Operation, false>;

// The arch::kLanes lanes of a sub-group compute an item together, with arch/lanes.h.
template <class Operation>
using PerSubGroup = OperationKernel<Operation, true>;

// An element of a Matrix, whatever its type.
TDNN_DEVICE float load(const Matrix& matrix, Index row, Index column = 0) {
  const Index at = row * matrix.stride + column;
  if (matrix.dtype == DType::float32) return static_cast<const float*>(matrix.data)[at];
  const unsigned bits = static_cast<const unsigned short*>(matrix.data)[at];
  return matrix.dtype == DType::float16 ? arch::unpack(Half{}, bits)[0]
                                        : arch::unpack(Bfloat{}, bits)[0];
}

TDNN_DEVICE void store(const Matrix& matrix, Index row, Index column, float value) {
  const Index at = row * matrix.stride + column;
  if (matrix.dtype == DType::float32) {
    static_cast<float*>(matrix.data)[at] = value;
  } else {
    static_cast<unsigned short*>(matrix.data)[at] = matrix.dtype == DType::float16
                                                        ? arch::pack(Half{}, value, 0)
                                                        : arch::pack(Bfloat{}, value, 0);
  }
}

}  // namespace tdnn::kernels
