#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "runtime/system.h"
#include "tiny_dpcpp_nn/backend.h"

namespace tdnn::runtime {

Library::Library(const std::string& name, const std::string& remedy)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)), remedy_(remedy) {
  if (!handle_) throw Unavailable(std::string(dlerror()) + ". " + remedy);
}

void* Library::symbol(const char* name) const {
  if (void* address = dlsym(handle_, name)) return address;
  throw Unavailable(std::string("the library has no function ") + name + ". " + remedy_);
}

std::string cuda_driver_name() { return "libcuda.so.1"; }

std::string nvrtc_name(int major_version) { return "libnvrtc.so." + std::to_string(major_version); }

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string variables_named(std::string_view prefix) {
  std::string found;
  for (char** entry = environ; entry && *entry; ++entry) {
    if (**entry != prefix[0] || std::strncmp(*entry, prefix.data(), prefix.size())) continue;
    found.append(*entry, std::strlen(*entry) + 1);
  }
  return found;
}

std::filesystem::path user_caches() {
  const std::filesystem::path caches = environment("XDG_CACHE_HOME");
  if (caches.is_absolute()) return caches;
  const std::filesystem::path home = environment("HOME");
  return home.is_absolute() ? home / ".cache" : std::filesystem::path();
}

bool make_private_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  mkdir(path.c_str(), S_IRWXU);
  struct stat status;
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

void publish_file(const std::filesystem::path& path, std::string_view content) {
  std::string draft = path.string() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  while (!content.empty()) {
    const ssize_t written = write(file, content.data(), content.size());
    if (written <= 0) break;
    content.remove_prefix(written);
  }
  const bool complete = close(file) == 0 && content.empty();
  if (!complete || std::rename(draft.c_str(), path.c_str()) != 0) unlink(draft.c_str());
}

#ifdef _OPENMP

namespace {

// A forked child inherits the pool's bookkeeping but not its threads, and would wait for ever.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

const char* pool_fault() { return forked ? "forked process" : nullptr; }

void run_on_pool(int n_calls, int n_threads, void (*work)(const void*, int), const void* closure) {
  // Ask for the whole pool, as torch does: libgomp ends the threads that a smaller team leaves.
#pragma omp parallel num_threads(n_threads)
  for (int i = omp_get_thread_num(); i < n_calls; i += omp_get_num_threads()) work(closure, i);
}

#else

const char* pool_fault() { return "built without OpenMP"; }

void run_on_pool(int, int, void (*)(const void*, int), const void*) { std::abort(); }

#endif

}  // namespace tdnn::runtime
