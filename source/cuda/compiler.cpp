#include "cuda/compiler.h"

#include <algorithm>

#include "cuda/headers.h"
#include "runtime/disk_cache.h"
#include "runtime/system.h"

namespace tdnn::cuda {
namespace {

constexpr int kOldestArchitecture = 60;
constexpr int kTuring = 75;
constexpr int kAmpere = 80;
constexpr int kHopper = 90;
constexpr const char* kRemedy =
    "Install NVRTC 12 or later: pip install nvidia-cuda-nvrtc-cu12, or nvidia-cuda-nvrtc for "
    "CUDA 13.";

runtime::Library open_nvrtc(const std::string& library) {
  if (!library.empty()) return {library, kRemedy};
  try {
    return {runtime::nvrtc_name(13), kRemedy};
  } catch (const Unavailable&) {
    return {runtime::nvrtc_name(12), kRemedy};
  }
}

// The newest architecture that NVRTC knows and the card runs; 0 if there is none.
int closest_architecture(const runtime::Library& nvrtc, int architecture) {
  int (*count)(int*);
  int (*list)(int*);
  nvrtc.bind(count, "nvrtcGetNumSupportedArchs");
  nvrtc.bind(list, "nvrtcGetSupportedArchs");
  int n_known = 0;
  count(&n_known);
  std::vector<int> known(n_known);
  list(known.data());
  int closest = 0;
  for (const int candidate : known) {
    if (candidate <= architecture) closest = std::max(closest, candidate);
  }
  return closest;
}

std::string entry_point_source(const gpu::KernelName& name, int n_threads) {
  std::string constants;
  for (const int value : name.constants) constants += std::to_string(value) + ",";
  return "#define TDNN_CONSTANTS " + constants + "\n" + "#include \"tiny_dpcpp_nn/kernels/" +
         name.header + "\"\n" + "namespace tdnn::kernels { using Kernel = " + name.type + "; }\n" +
         "using tdnn::kernels::Kernel;\n" +
         "static_assert(Kernel::kThreads == " + std::to_string(n_threads) + ");\n" +
         "extern \"C\" __global__ void __launch_bounds__(Kernel::kThreads, Kernel::kMinGroups)\n" +
         entry_point(name) + "(const TDNN_IN_PLACE Kernel::Args args) {\n" +
         "  extern __shared__ __align__(1024) char local[];\n"
         "  Kernel::run(args, local);\n"
         "}\n";
}

}  // namespace

std::string entry_point(const gpu::KernelName& name) {
  const std::string type = name.type.substr(0, name.type.find('<'));
  return "tdnn_" + type.substr(type.rfind(':') + 1);
}

Settings Settings::from_environment() {
  const CardLimits* older_card = nullptr;
  if (const std::string name = runtime::environment("TINY_DPCPP_NN_ARCH"); !name.empty()) {
    try {
      older_card = &find_card(name, "TINY_DPCPP_NN_ARCH");
    } catch (const std::invalid_argument& error) {
      throw Unavailable(error.what());
    }
  }
  const std::string policy = runtime::environment("TINY_DPCPP_NN_POLICY");
  if (policy == "intel") return {true, gpu::Policy::intel, older_card};
  if (!policy.empty() && policy != "nvidia") {
    throw Unavailable("TINY_DPCPP_NN_POLICY must be nvidia or intel, got '" + policy + "'.");
  }
  const std::string portable = runtime::environment("TINY_DPCPP_NN_PORTABLE");
  return {!portable.empty() && portable != "0", gpu::Policy::nvidia, older_card};
}

Compiler::Compiler(const std::string& library, int architecture, const Settings& settings)
    : architecture_(architecture),
      policy_(settings.policy),
      vector_atomics_(architecture >= kHopper && !settings.portable),
      warp_groups_(architecture == kHopper && !settings.portable) {
  if (architecture < kOldestArchitecture) {
    throw Unavailable("the CUDA kernels need sm_60 (Pascal) or later, and this GPU is sm_" +
                      std::to_string(architecture) + ". Set TINY_DPCPP_NN_BACKEND=reference.");
  }
  const runtime::Library nvrtc = open_nvrtc(library);
  int (*get_version)(int*, int*);
  nvrtc.bind(get_version, "nvrtcVersion");
  int major = 0, minor = 0;
  get_version(&major, &minor);
  const std::string version = "NVRTC " + std::to_string(major) + "." + std::to_string(minor);
  if (major < 12) throw Unavailable(version + " is too old. " + kRemedy);

  const int closest = closest_architecture(nvrtc, architecture);
  if (closest == 0) {
    throw Unavailable(version + " no longer compiles for sm_" + std::to_string(architecture) +
                      ". Install a build of torch for CUDA 12.6, whose NVRTC does: pip install "
                      "torch --index-url https://download.pytorch.org/whl/cu126");
  }
  const bool is_cubin = closest == architecture && !settings.older_card;
  const std::string target = (is_cubin ? "sm_" : "compute_") + std::to_string(closest) +
                             (architecture == kHopper ? "a" : "");
  nvrtc.bind(create_, "nvrtcCreateProgram");
  nvrtc.bind(compile_, "nvrtcCompileProgram");
  nvrtc.bind(destroy_, "nvrtcDestroyProgram");
  nvrtc.bind(image_.size, is_cubin ? "nvrtcGetCUBINSize" : "nvrtcGetPTXSize");
  nvrtc.bind(image_.bytes, is_cubin ? "nvrtcGetCUBIN" : "nvrtcGetPTX");
  nvrtc.bind(log_.size, "nvrtcGetProgramLogSize");
  nvrtc.bind(log_.bytes, "nvrtcGetProgramLog");

  description_ = target + (settings.portable ? " portable, " : ", ") + version +
                 (policy_ == gpu::Policy::intel ? ", Intel's policy" : "");
  options_ = {"--gpu-architecture=" + target, "--std=c++17", "--device-as-default-execution-space",
              "--ptxas-options=-v"};
  options_.push_back(architecture < 70 ? "-DTDNN_IN_PLACE=" : "-DTDNN_IN_PLACE=__grid_constant__");
  if (settings.portable) options_.push_back("-DTDNN_PORTABLE");
  // NVRTC 12.9 and later have a cache of their own, whose hits come with no log.
  if (major > 12 || minor >= 9) options_.push_back("--no-cache");
}

gpu::DeviceInfo Compiler::device_info(const std::string& device_name) const {
  gpu::DeviceInfo info;
  info.description = device_name + ", " + description_;
  info.matrix_unit = gpu::MatrixUnit::tensor_cores;
  info.policy = policy_;
  info.choices.columns = policy_ == gpu::Policy::intel;
  info.n_lanes = 32;
  info.multiplies_float16 = architecture_ >= kTuring;
  info.multiplies_bfloat16 = architecture_ >= kAmpere;
  info.reserved_local_bytes = architecture_ >= kAmpere ? 1024 : 0;
  info.copies_in_background = architecture_ >= kAmpere;
  info.vector_atomics = vector_atomics_;
  info.warp_groups = warp_groups_;
  return info;
}

Compiled Compiler::compile(const gpu::KernelName& name, int n_threads) const {
  const std::string source = entry_point_source(name, n_threads);
  std::string key = source + headers().hash + description_;
  for (const std::string& option : options_) key += option;
  if (const auto cached = runtime::read_cache(key)) {
    const std::size_t end = cached->find('\0');
    return {cached->substr(end + 1), cached->substr(0, end)};
  }
  Compiled compiled = run(source, name.type);
  runtime::write_cache(key, compiled.log + '\0' + compiled.image);
  return compiled;
}

Compiled Compiler::run(const std::string& source, const std::string& type) const {
  const Headers& embedded = headers();
  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  Program program = nullptr;
  int status = create_(&program, source.c_str(), "kernel.cu", embedded.names.size(),
                       embedded.texts.data(), embedded.names.data());
  Compiled compiled;
  if (status == 0) {
    status = compile_(program, options.size(), options.data());
    compiled = {image_.read(program), log_.read(program).c_str()};
    destroy_(&program);
  }
  if (status != 0) {
    throw std::runtime_error("cannot compile " + type + " for " + description_ + " (status " +
                             std::to_string(status) + "):\n" + compiled.log);
  }
  return compiled;
}

std::string Compiler::Output::read(Program program) const {
  std::size_t n_bytes = 0;
  size(program, &n_bytes);
  std::string text(n_bytes, '\0');
  if (n_bytes > 0) bytes(program, text.data());
  return text;
}

}  // namespace tdnn::cuda
