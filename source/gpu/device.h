// What launch planning needs of a GPU. source/cuda and source/sycl implement it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "tiny_dpcpp_nn/backend.h"

namespace tdnn::gpu {

inline Index divide_up(Index n, Index divisor) { return (n + divisor - 1) / divisor; }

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
  std::string header;  // under tiny_dpcpp_nn/kernels, such as "mlp/forward.h"
  std::string type;    // as written inside tdnn::kernels, with no spaces: "Example<Half,64>"
  std::vector<int> constants = {};  // of arch/constants.h, by id
  std::string plan = {};            // how it divides its work, for people to read
};

struct KernelShape {
  int n_threads = 0;  // the kernel's kThreads
  int local_bytes = 0;
  bool large_registers = false;  // Intel's large-GRF mode
};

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
  virtual void zero(void* data, std::size_t bytes, void* stream) = 0;
};

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device);

}  // namespace tdnn::gpu
