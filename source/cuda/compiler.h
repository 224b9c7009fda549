// Instantiates kernels with NVRTC, which is opened at run time.
#pragma once

#include <string>
#include <vector>

#include "cuda/cards.h"
#include "gpu/device.h"

namespace tdnn::cuda {

// The symbol of a compiled kernel, which profilers show: "tdnn_Forward" for mlp::Forward<...>.
std::string entry_point(const gpu::KernelName& name);

struct Compiled {
  std::string image;  // a cubin, or PTX if NVRTC is older than the card
  std::string log;
};

// What the environment asks of a CUDA device.
struct Settings {
  bool portable = false;  // TINY_DPCPP_NN_PORTABLE turns off the instructions that need sm_90
  gpu::Policy policy = gpu::Policy::nvidia;  // TINY_DPCPP_NN_POLICY; Intel's is also portable
  const CardLimits* older_card = nullptr;    // TINY_DPCPP_NN_ARCH: compile PTX and plan as for this

  // Throws Unavailable if the policy or the architecture is unknown.
  static Settings from_environment();
};

class Compiler {
 public:
  // `library` is as in CudaOptions, and `architecture` is 90 for sm_90. Throws Unavailable.
  Compiler(const std::string& library, int architecture, const Settings& settings);

  // Looks in the disk cache first.
  Compiled compile(const gpu::KernelName& name, int n_threads) const;
  // The fields that follow from the architecture.
  gpu::DeviceInfo device_info(const std::string& device_name) const;

 private:
  using Program = void*;
  struct Output {
    int (*size)(Program program, std::size_t* size);
    int (*bytes)(Program program, char* bytes);
    std::string read(Program program) const;
  };

  Compiled run(const std::string& source, const std::string& type) const;

  int (*create_)(Program* program, const char* source, const char* name, int n_headers,
                 const char* const* texts, const char* const* names);
  int (*compile_)(Program program, int n_options, const char* const* options);
  int (*destroy_)(Program* program);
  Output image_;
  Output log_;
  std::string description_;
  std::vector<std::string> options_;
  int architecture_;
  gpu::Policy policy_;
  bool vector_atomics_;
  bool warp_groups_;
};

}  // namespace tdnn::cuda
