// Operations (kernels/operation.h) as the back ends see them, with their types erased.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn {

class Arguments;

struct OperationType {
  const char* header;  // these two as in gpu::KernelName
  const char* name;
  int n_threads;  // in a work-group
  bool is_per_sub_group;
  std::size_t launch_bytes;
  void (*describe)(Arguments&, OperationCall&);
  void (*compute_on_cpu)(const OperationCall&, Index begin, Index end);
};

const std::vector<OperationType>& operation_types();
// Throws std::invalid_argument if there is none.
const OperationType& operation_type(std::string_view name);

struct OperationCall {
  // The layout of kernels::Launch.
  struct Launch {
    Index begin, end;
    alignas(Index) char operation[1008];
  };

  explicit OperationCall(const OperationType& type) : type(type) {}

  template <class Operation>
  void set(const Operation& operation) {
    static_assert(sizeof operation <= sizeof launch.operation && alignof(Operation) <= 8);
    __builtin_memcpy(launch.operation, &operation, sizeof operation);
    launch.begin = 0;
    launch.end = operation.n_items();
    item_cost = operation.item_cost() > 1 ? operation.item_cost() : 1;
  }

  template <class Operation>
  Operation get() const {
    Operation operation;
    __builtin_memcpy(static_cast<void*>(&operation), launch.operation, sizeof operation);
    return operation;
  }

  Index n_items() const { return launch.end; }

  const OperationType& type;
  Index item_cost = 1;
  Launch launch;
};

}  // namespace tdnn
