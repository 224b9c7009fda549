// Programs through OpenCL, which serves the CPU device, and GPUs where Level Zero is missing.
#pragma once

#include <string_view>
#include <sycl/backend/opencl.hpp>

#include "driver.h"

#define TDNN_OPENCL(name) driver_function<decltype(name)>(kOpenClLoader, #name)

namespace tdnn::launcher::opencl {

constexpr auto kBackend = sycl::backend::opencl;

inline bool has_xmx(const sycl::device& device) {
  return sycl::opencl::has_extension(device, "cl_intel_subgroup_matrix_multiply_accumulate");
}

inline std::string build_log(cl_program program, cl_device_id device) {
  const auto query = TDNN_OPENCL(clGetProgramBuildInfo);
  std::size_t size = 0;
  query(program, device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  query(program, device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return log;
}

// SPIR-V spells out the built-in variables and the extensions that it needs.
inline bool uses_sub_groups(const Code& code) {
  const std::string_view spirv(code.bytes, code.size);
  return spirv.find("BuiltInSubgroup") != spirv.npos ||
         spirv.find("SPV_INTEL_subgroups") != spirv.npos;
}

inline Program load(const sycl::context& context, const sycl::device& device, const Code& code) {
  // get_native adds a reference to each handle.
  const std::shared_ptr<_cl_context> cl_context(sycl::get_native<kBackend>(context),
                                                TDNN_OPENCL(clReleaseContext));
  const std::shared_ptr<_cl_device_id> cl_device(sycl::get_native<kBackend>(device),
                                                 TDNN_OPENCL(clReleaseDevice));
  const cl_device_id id = cl_device.get();
  auto* bytes = reinterpret_cast<const unsigned char*>(code.bytes);
  cl_int status = 0;
  const cl_program program =
      code.is_native
          ? TDNN_OPENCL(clCreateProgramWithBinary)(cl_context.get(), 1, &id, &code.size, &bytes,
                                                   nullptr, &status)
          : TDNN_OPENCL(clCreateProgramWithIL)(cl_context.get(), bytes, code.size, &status);
  check(status, "clCreateProgram");
  const std::shared_ptr<_cl_program> program_owner(program, TDNN_OPENCL(clReleaseProgram));

  std::string options = device.is_gpu() ? "-cl-intel-greater-than-4GB-buffer-required" : "";
  if (code.large_registers) options += " -cl-intel-256-GRF-per-thread";
  status = TDNN_OPENCL(clBuildProgram)(program, 1, &id, options.c_str(), nullptr, nullptr);
  const std::string log = build_log(program, id);
  check(status, "clBuildProgram", log);
  // The CPU device would run it with sub-groups of 1, whatever it requires, and out of bounds.
  if (log.find("was not vectorized") != log.npos && uses_sub_groups(code)) {
    throw std::runtime_error(
        "the CPU device could not vectorise the kernel. It may, with "
        "CL_CONFIG_LLVM_OPTIONS=-jump-thread-loop-header=false");
  }

  const cl_kernel kernel = TDNN_OPENCL(clCreateKernel)(program, code.entry_point, &status);
  check(status, "clCreateKernel");
  const std::shared_ptr<_cl_kernel> kernel_owner(kernel, TDNN_OPENCL(clReleaseKernel));
  return {sycl::make_kernel<kBackend>(kernel, context), program_owner};
}

// A program has a binary for each device of its context. Only the one it was built for has bytes.
inline std::string native_code(const Program& program) {
  const auto query = [&](cl_program_info name, std::size_t size, void* value) {
    check(TDNN_OPENCL(clGetProgramInfo)(static_cast<cl_program>(program.module.get()), name, size,
                                        value, nullptr),
          "clGetProgramInfo");
  };
  cl_uint n_devices = 0;
  query(CL_PROGRAM_NUM_DEVICES, sizeof(n_devices), &n_devices);
  std::vector<std::size_t> sizes(n_devices);
  query(CL_PROGRAM_BINARY_SIZES, n_devices * sizeof(std::size_t), sizes.data());
  const auto built = std::max_element(sizes.begin(), sizes.end());
  std::string binary(*built, '\0');
  std::vector<char*> targets(n_devices);
  targets[built - sizes.begin()] = binary.data();
  query(CL_PROGRAM_BINARIES, n_devices * sizeof(char*), targets.data());
  return binary;
}

}  // namespace tdnn::launcher::opencl
