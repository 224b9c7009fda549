#include "sycl/device_info.h"

#include <algorithm>

namespace tdnn::sycl {
namespace {

struct Variant {
  const char* name;
  gpu::MatrixUnit unit;
  int local_bytes;  // of the GPUs that run it
  // What a core does in 0.1 s at 1 GHz, at a twentieth of XMX's rate or a quarter of plain FMA's.
  // Drivers may reset a job after 0.64 s.
  double work_per_core;
};

constexpr Variant kXmx8{"xmx8", gpu::MatrixUnit::xmx8, 64 << 10, 1e10};
constexpr Variant kXmx16{"xmx16", gpu::MatrixUnit::xmx16, 128 << 10, 1e10};
constexpr Variant kPlain{"plain", gpu::MatrixUnit::plain, 64 << 10, 3e9};

Variant choose_variant(const launcher::DeviceFacts& facts, const std::string& wanted) {
  const Variant best = !facts.has_xmx ? kPlain : facts.min_lanes == 8 ? kXmx8 : kXmx16;
  const bool runs_plain = !facts.is_gpu || facts.min_lanes <= 8;
  if (!facts.has_xmx && !runs_plain) {
    throw Unavailable(std::string(facts.name) +
                      " has neither XMX nor sub-groups of 8. Set TINY_DPCPP_NN_BACKEND=reference.");
  }
  if (wanted.empty()) return facts.is_gpu ? best : kXmx8;
  for (const Variant& variant : {kXmx8, kXmx16, kPlain}) {
    if (wanted != variant.name) continue;
    if (!facts.is_gpu || variant.unit == best.unit) return variant;
    if (variant.unit == kPlain.unit && runs_plain) return variant;
    throw Unavailable(std::string(facts.name) + " cannot run TINY_DPCPP_NN_SYCL_VARIANT=" + wanted +
                      ". Unset it, to get " + best.name + ".");
  }
  throw Unavailable("TINY_DPCPP_NN_SYCL_VARIANT must be xmx8, xmx16 or plain, got '" + wanted +
                    "'.");
}

}  // namespace

gpu::DeviceInfo device_info(const launcher::DeviceFacts& facts, const std::string& wanted) {
  if (!facts.has_half || (facts.is_gpu && !facts.is_intel)) {
    throw Unavailable(std::string("the SYCL kernels need an Intel GPU with float16, which ") +
                      facts.name + " is not. Set TINY_DPCPP_NN_BACKEND=reference.");
  }
  const Variant variant = choose_variant(facts, wanted);
  const bool is_emulated = !facts.is_gpu && variant.unit != kPlain.unit;
  gpu::DeviceInfo info;
  info.description = std::string(facts.name) + ", " + facts.driver + ", " + variant.name +
                     (is_emulated ? " emulated" : "");
  info.is_gpu = facts.is_gpu;
  info.choices.columns = true;
  info.choices.constant_sizes = facts.is_gpu;
  info.matrix_unit = variant.unit;
  info.n_cores = facts.n_cores;
  info.sub_groups_per_core = facts.threads_per_core;
  // The CPU device plans as the GPU that it stands in for does.
  info.max_local_bytes = facts.is_gpu
                             ? std::min<std::size_t>(facts.local_bytes, variant.local_bytes)
                             : variant.local_bytes;
  // An Xe core with XMX has 128 KiB, even where one work-group may take only half.
  info.core_local_bytes = variant.unit == kPlain.unit ? info.max_local_bytes : 128 << 10;
  info.cache_bytes = facts.cache_bytes;
  info.max_launch_work = variant.work_per_core * facts.n_cores;
  return info;
}

}  // namespace tdnn::sycl
