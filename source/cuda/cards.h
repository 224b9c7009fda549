// The limits of one card of each architecture, for planning as that card where it is not present.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "gpu/device.h"

namespace tdnn::cuda {

// What Intel's policy plans with on any card: the last-level cache of an A770.
constexpr Index kArcCacheBytes = 16 << 20;

struct CardLimits {
  int architecture;
  int n_cores;
  int core_local_bytes;
  int max_local_bytes;
  int threads_per_core;
  int cache_bytes;

  void write_to(gpu::DeviceInfo& info) const {
    info.n_cores = n_cores;
    info.core_local_bytes = core_local_bytes;
    info.max_local_bytes = max_local_bytes;
    info.cache_bytes = cache_bytes;
  }

  // The work-groups that a core has the threads and the local memory for.
  int groups_per_core(const gpu::KernelShape& shape, const gpu::DeviceInfo& info) const {
    const int bytes = std::max(1, shape.local_bytes + info.reserved_local_bytes);
    if (shape.local_bytes > max_local_bytes) return 0;
    return std::min(threads_per_core / shape.n_threads, core_local_bytes / bytes);
  }
};

inline constexpr CardLimits kCards[] = {
    {60, 56, 64 << 10, 48 << 10, 2048, 4 << 20},      // P100
    {61, 28, 96 << 10, 48 << 10, 2048, 2816 << 10},   // GTX 1080 Ti
    {70, 80, 96 << 10, 96 << 10, 2048, 6 << 20},      // V100
    {75, 40, 64 << 10, 64 << 10, 1024, 4 << 20},      // T4
    {80, 108, 164 << 10, 163 << 10, 2048, 40 << 20},  // A100
    {86, 82, 100 << 10, 99 << 10, 1536, 6 << 20},     // RTX 3090
    {89, 128, 100 << 10, 99 << 10, 1536, 72 << 20},   // RTX 4090
    {90, 132, 228 << 10, 227 << 10, 2048, 50 << 20},  // H100
};

// Throws std::invalid_argument, about `what`, if no card here has this architecture.
inline const CardLimits& find_card(const std::string& architecture, const std::string& what) {
  std::string known;
  for (const CardLimits& card : kCards) {
    if (std::to_string(card.architecture) == architecture) return card;
    known += std::to_string(card.architecture) + ", ";
  }
  throw std::invalid_argument(what + " must be one of " + known + "but is " + architecture);
}

}  // namespace tdnn::cuda
