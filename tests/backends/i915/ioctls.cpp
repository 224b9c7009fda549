// A mock of Linux's i915 driver, which a process preloads beneath Intel's real Level Zero driver.
//
// MOCK_GPU is "PCI_ID REVISION N_SLICES CORES_A_SLICE ENGINES_A_CORE HAS_OWN_MEMORY". MOCK_FOLDER
// stands for /dev/dri/by-path.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <libdrm/i915_drm.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "gpu.h"

namespace i915 {
namespace {

constexpr std::string_view kDevices = "/dev/dri/by-path";
constexpr std::uint64_t kFileBytes = std::uint64_t(1) << 38, kMemoryBytes = std::uint64_t(8) << 30;

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::pair<dev_t, ino_t> identity(int file) {
  struct stat status = {};
  fstat(file, &status);
  return {status.st_dev, status.st_ino};
}

int refuse() {
  errno = EINVAL;
  return -1;
}

// The device is a sparse file in memory, so the driver's mmap of a buffer needs no help.
class Device {
 public:
  Device() {
    if (std::sscanf(std::getenv("MOCK_GPU"), "%i %i %i %i %i %i", &id_, &revision_, &n_slices_,
                    &n_cores_, &engines_per_core_, &has_own_memory_) != 6 ||
        ftruncate(file, kFileBytes) != 0) {
      std::abort();
    }
    n_cores_ *= n_slices_;
    memory_ = static_cast<char*>(mmap(0, kFileBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }

  // Any request that is not listed succeeds, and does nothing.
  int answer(unsigned request, void* argument) {
    const std::lock_guard lock(mutex_);
    switch (request) {
      case DRM_IOCTL_VERSION: return name(*static_cast<drm_version*>(argument));
      case DRM_IOCTL_I915_GETPARAM: return parameter(*static_cast<drm_i915_getparam*>(argument));
      case DRM_IOCTL_I915_QUERY: return query(*static_cast<drm_i915_query*>(argument));
      case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        return parameter(*static_cast<drm_i915_gem_context_param*>(argument));
      case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
        static_cast<drm_i915_gem_context_create_ext*>(argument)->ctx_id = ++n_ids_;
        return 0;
      case DRM_IOCTL_I915_GEM_VM_CREATE:
        static_cast<drm_i915_gem_vm_control*>(argument)->vm_id = ++n_ids_;
        return 0;
      case DRM_IOCTL_I915_GEM_CREATE:
      case DRM_IOCTL_I915_GEM_CREATE_EXT:
        return create(*static_cast<drm_i915_gem_create*>(argument));
      case DRM_IOCTL_I915_GEM_USERPTR: return create(*static_cast<drm_i915_gem_userptr*>(argument));
      case DRM_IOCTL_I915_GEM_MMAP_OFFSET: {
        auto& mapping = *static_cast<drm_i915_gem_mmap_offset*>(argument);
        mapping.offset = buffers_.at(mapping.handle).data - memory_;
        return 0;
      }
      case DRM_IOCTL_PRIME_HANDLE_TO_FD: return refuse();
      case DRM_IOCTL_I915_GEM_EXECBUFFER2:
      case DRM_IOCTL_I915_GEM_EXECBUFFER2_WR:
        return submit(*static_cast<drm_i915_gem_execbuffer2*>(argument));
    }
    return 0;
  }

  void stall(bool is_stalled) {
    const std::lock_guard lock(mutex_);
    is_stalled_ = is_stalled;
    finish();
  }

  const int file = memfd_create("gpu", 0);
  int n_launches = 0;
  std::vector<Buffer> resident;  // at the last launch

 private:
  static int name(drm_version& version) {
    if (version.name) std::strncpy(version.name, "i915", version.name_len);
    version.name_len = 4;
    return 0;
  }

  int parameter(drm_i915_getparam& asked) const {
    const std::pair<int, int> known[] = {
        {I915_PARAM_CHIPSET_ID, id_},          {I915_PARAM_REVISION, revision_},
        {I915_PARAM_SUBSLICE_TOTAL, n_cores_}, {I915_PARAM_EU_TOTAL, n_cores_ * engines_per_core_},
        {I915_PARAM_HAS_EXEC_SOFTPIN, 1},      {I915_PARAM_HAS_SCHEDULER, 7},
        {I915_PARAM_MMAP_GTT_VERSION, 4},      {I915_PARAM_CS_TIMESTAMP_FREQUENCY, 19'200'000}};
    for (const auto& [name, value] : known) {
      if (name != asked.param) continue;
      *asked.value = value;
      return 0;
    }
    return refuse();
  }

  static int parameter(drm_i915_gem_context_param& asked) {
    asked.value = asked.param == I915_CONTEXT_PARAM_GTT_SIZE ? std::uint64_t(1) << 48 : 1;
    return asked.param == I915_CONTEXT_PARAM_SSEU ? refuse() : 0;
  }

  // An item of no length asks for the length.
  int query(drm_i915_query& query) const {
    auto* items = reinterpret_cast<drm_i915_query_item*>(query.items_ptr);
    for (auto* item = items; item < items + query.num_items; item++) {
      alignas(8) char answer[1024] = {};
      const bool is_known = describe(item->query_id, answer);
      const int length = item->query_id == DRM_I915_QUERY_HWCONFIG_BLOB ? 60 : sizeof(answer);
      if (item->length) std::memcpy(reinterpret_cast<void*>(item->data_ptr), answer, length);
      item->length = is_known ? length : -EINVAL;
    }
    return 0;
  }

  bool describe(std::uint64_t subject, void* answer) const {
    if (subject == DRM_I915_QUERY_TOPOLOGY_INFO || subject == DRM_I915_QUERY_GEOMETRY_SUBSLICES) {
      auto& masks = *static_cast<drm_i915_query_topology_info*>(answer);
      masks.max_slices = masks.subslice_offset = masks.data[0] = 1;
      masks.max_subslices = n_cores_;
      masks.max_eus_per_subslice = engines_per_core_;
      masks.subslice_stride = (n_cores_ + 7) / 8;
      masks.eu_offset = 1 + masks.subslice_stride;
      masks.eu_stride = engines_per_core_ / 8;
      for (int core = 0; core < n_cores_; core++) masks.data[1 + core / 8] |= 1 << core % 8;
      std::memset(masks.data + masks.eu_offset, 0xff, n_cores_ * masks.eu_stride);
    } else if (subject == DRM_I915_QUERY_ENGINE_INFO) {
      auto& list = *static_cast<drm_i915_query_engine_info*>(answer);
      for (int kind :
           {I915_ENGINE_CLASS_RENDER, I915_ENGINE_CLASS_COPY, I915_ENGINE_CLASS_COMPUTE}) {
        list.engines[list.num_engines++].engine.engine_class = kind;
      }
    } else if (subject == DRM_I915_QUERY_MEMORY_REGIONS) {
      auto& list = *static_cast<drm_i915_query_memory_regions*>(answer);
      for (int kind = 0; kind <= has_own_memory_; kind++) {
        auto& entry = list.regions[list.num_regions++];
        entry.region.memory_class = kind;
        entry.probed_size = entry.unallocated_size = entry.probed_cpu_visible_size = kMemoryBytes;
      }
    } else if (subject == DRM_I915_QUERY_HWCONFIG_BLOB) {
      // Each is a key, a length and a value: slices, cores, engines, threads and pixel pipes.
      const int table[][3] = {
          {1, 1, n_slices_}, {2, 1, n_cores_}, {3, 1, engines_per_core_}, {15, 1, 8}, {10, 1, 8}};
      std::memcpy(answer, table, sizeof(table));
    } else {
      return false;
    }
    return true;
  }

  int create(drm_i915_gem_create& wanted) {
    wanted.handle = buffers_.size();
    buffers_.push_back({memory_ + used_bytes_, wanted.size, 0});
    used_bytes_ += (wanted.size + 0xffff) & ~0xffffull;
    return 0;
  }

  int create(drm_i915_gem_userptr& wanted) {
    wanted.handle = buffers_.size();
    buffers_.push_back({reinterpret_cast<char*>(wanted.user_ptr), wanted.user_size, 0});
    return 0;
  }

  // The last buffer holds the commands.
  int submit(const drm_i915_gem_execbuffer2& batch) {
    std::vector<Buffer> buffers;
    const auto* listed = reinterpret_cast<const drm_i915_gem_exec_object2*>(batch.buffers_ptr);
    for (const auto* entry = listed; entry < listed + batch.buffer_count; entry++) {
      buffers.push_back(buffers_.at(entry->handle));
      buffers.back().address = entry->offset;
    }
    const Effects effects =
        run_commands(buffers.back().address + batch.batch_start_offset, buffers);
    n_launches += effects.n_launches;
    if (effects.n_launches) resident = buffers;
    pending_.insert(pending_.end(), effects.writes.begin(), effects.writes.end());
    finish();
    return 0;
  }

  void finish() {
    if (is_stalled_) return;
    for (const Write& write : pending_) std::memcpy(write.to, &write.value, write.n_bytes);
    pending_.clear();
  }

  int id_, revision_, n_slices_, n_cores_, engines_per_core_, has_own_memory_;
  std::mutex mutex_;
  char* memory_;
  std::uint64_t used_bytes_ = 0x10000;
  std::vector<Buffer> buffers_{1};  // by handle, which is never 0
  unsigned n_ids_ = 0;
  bool is_stalled_ = false;
  std::vector<Write> pending_;
};

Device* device = nullptr;  // never destroyed, since the driver outlives this library's statics

}  // namespace
}  // namespace i915

using i915::device;

extern "C" {

DIR* opendir(const char* path) {
  const auto real = i915::next<DIR*(const char*)>("opendir");
  return real(path == i915::kDevices ? std::getenv("MOCK_FOLDER") : path);
}

int open(const char* path, int flags, ...) {
  if (std::string_view(path).substr(0, i915::kDevices.size()) == i915::kDevices) {
    if (!device) device = new i915::Device;
    return dup(device->file);
  }
  std::va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return i915::next<int(const char*, int, ...)>("open")(path, flags, mode);
}

int ioctl(int file, unsigned long request, ...) {
  std::va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (device && i915::identity(file) == i915::identity(device->file))
    return device->answer(request, argument);
  return i915::next<int(int, unsigned long, ...)>("ioctl")(file, request, argument);
}

// ---- For the tests

// A stalled GPU takes work, but finishes none.
void mock_stall(bool is_stalled) { device->stall(is_stalled); }

int mock_n_launches() { return device->n_launches; }

// Whether the last launch could reach this address.
int mock_is_resident(std::uint64_t address) {
  for (const i915::Buffer& buffer : device->resident) {
    if (address - buffer.address < buffer.size) return true;
  }
  return false;
}
}
