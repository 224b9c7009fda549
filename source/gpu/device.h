// What launch planning needs of a GPU. source/cuda and source/sycl implement it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gpu/memo.h"
#include "placeholder.h"
#include "tiny_dpcpp_nn/backend.h"

namespace tdnn::gpu {

inline Index divide_up(Index n, Index divisor) { return (n + divisor - 1) / divisor; }

// So that what follows in a workspace is aligned.
inline std::size_t aligned_bytes(std::size_t bytes) { return divide_up(bytes, 256) * 256; }

// The same call, with the first bytes of its workspace set aside.
inline Context after(std::size_t bytes, Context context) {
  context.workspace = static_cast<char*>(context.workspace) + bytes;
  return context;
}

// The matrix step: the struct of that name in kernels/arch.
enum class MatrixUnit { tensor_cores, xmx8, xmx16, plain };

// How launches are planned. A device has one policy for life.
enum class Policy {
  // Each kernel is compiled for one model, so every size is a constant and the tiling suits it.
  nvidia,
  // Only the kernels that source/sycl/kernels lists are used, and they take sizes as arguments. Any
  // device can run this one: TINY_DPCPP_NN_POLICY=intel chooses it on CUDA.
  intel,
};

// All that the planners may decide either way. The defaults are fastest on an H100. On other GPUs,
// the Python package times the alternatives.
struct Choices {
  // The shares of the last-level cache that a pass through a grid's levels may fill, in percent.
  // The rows stream through it too, and an H100 keeps what it reads in both of its halves.
  int gather_percent = 40, scatter_percent = 50;
  // Whether levels that fit are looked up, or summed, in local memory.
  bool local_gather = true, local_scatter = true;
  // Whether passes write a grid's features as columns. If not, each writes a part of every row,
  // but under NVIDIA's policy a network takes sweeps, or else columns all the same. Intel's policy
  // starts with it on.
  bool columns = false;
  bool casts_table = false;    // whether several passes read a 16-bit copy of the table
  bool fuses = true;           // whether a network's forward kernel computes the encoding
  bool wide_backward = false;  // whether backward takes the wide kernels where it has the choice
  // Under Intel's policy: whether backward has weights and activations in local memory if they fit.
  bool local_backward = false;
  // And whether a narrow kernel is specialised for the model's sizes. The CPU device, which takes
  // far longer to compile one, starts with it off.
  bool constant_sizes = true;
  int groups_percent = 100;    // of the work-groups that fill the cores
  int backward_percent = 100;  // of those again, in a network's backward
};

struct DeviceInfo {
  std::string description;
  MatrixUnit matrix_unit = MatrixUnit::plain;
  bool multiplies_float16 = true;   // whether that unit does: not NVIDIA's before sm_75
  bool multiplies_bfloat16 = true;  // nor before sm_80
  Policy policy = Policy::intel;
  bool vector_atomics = false;  // whether arch::atomic_add adds 2 or 4 floats in one instruction
  bool warp_groups = false;     // whether kernels/arch/warp_groups.h can be used
  bool copies_in_background = false;  // whether arch::copy does
  int n_lanes = 16;                   // arch::kLanes
  int n_cores = 1;                    // multiprocessors or Xe cores
  // That a core runs at once, or half as many with KernelShape::large_registers. On CUDA, those of
  // 64 registers a lane.
  int sub_groups_per_core = 32;
  int max_local_bytes = 0;       // of one work-group
  int core_local_bytes = 0;      // of one core
  int reserved_local_bytes = 0;  // that the driver adds to each work-group's
  Index cache_bytes = 0;         // the last level
  // A launch is split to stay under this many multiply-adds' worth of time, which keeps it far from
  // the driver's watchdog. 0 means no limit.
  double max_launch_work = 0;
  Choices choices;
  bool is_gpu = true;         // and not the CPU device
  bool is_tuned_for = false;  // whether the default choices were measured on such a card

  // The work-groups that keep the device busy, if a core runs this many.
  Index n_groups(Index per_core) const {
    return std::max<Index>(1, per_core * n_cores * choices.groups_percent / 100);
  }
  bool multiplies(DType dtype) const {
    return dtype == DType::float16 ? multiplies_float16
                                   : dtype == DType::bfloat16 && multiplies_bfloat16;
  }
};

// A kernel is a struct in namespace tdnn::kernels:
//
//   struct Example {
//     using Args = ...;                    // trivially copyable, passed by value
//     static constexpr int kThreads = 256; // in a work-group
//     static constexpr int kMinGroups = 1; // that should fit on a core; caps the registers on CUDA
//     static constexpr int kLanes = arch::kLanes;  // in a sub-group
//     static TDNN_DEVICE void run(const Args& args, char* local);  // local is aligned to 16
//   };
struct KernelName {
  std::string header;  // under tiny_dpcpp_nn/kernels, such as "mlp/reduce.h"
  std::string type;    // as written inside tdnn::kernels, with no spaces: "Example<Half,64>"
  std::vector<int> constants = {};  // of arch/constants.h, by id
  std::string plan = {};            // how it divides its work, for people to read
};

struct KernelShape {
  int n_threads = 0;  // the kernel's kThreads
  int local_bytes = 0;
  bool large_registers = false;  // Intel's large-GRF mode
};

inline void check_fit(const KernelName& name, const KernelShape& shape, const DeviceInfo& info) {
  if (shape.local_bytes <= info.max_local_bytes) return;
  throw std::runtime_error(name.type + " needs " + std::to_string(shape.local_bytes) +
                           " bytes of local memory, but " + info.description + " has " +
                           std::to_string(info.max_local_bytes));
}

class Kernel {
 public:
  virtual ~Kernel() = default;
  // How many work-groups a core runs at once. Exact on CUDA, an estimate on SYCL.
  virtual int groups_per_core() const = 0;
  virtual void launch(Index n_groups, const void* args, std::size_t args_bytes,
                      void* stream) const = 0;

  template <class Args>
  void launch(Index n_groups, const Args& args, void* stream) const {
    launch(n_groups, &args, sizeof(Args), stream);
  }
};

class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  // Compiles or loads on first use. The kernel lives as long as the device. This is a look-up by
  // string, so callers keep the result.
  virtual const Kernel& kernel(const KernelName& name, const KernelShape& shape) = 0;
  // Does the slow part of kernel() ahead of time. It touches no stream, and any thread may call it.
  virtual void compile(const KernelName& name, const KernelShape& shape) = 0;
  virtual void zero(void* data, std::size_t bytes, void* stream) = 0;
};

// Remembers kernels by a small key, which spares each call the building of a name.
template <class Key>
using KernelMemo = Memo<Key, std::reference_wrapper<const Kernel>>;

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device);
// Null for a back end that is not a GPU's.
std::shared_ptr<Device> device_of(const Backend& backend);

}  // namespace tdnn::gpu
