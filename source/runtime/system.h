// All that differs between operating systems. posix.cpp and windows.cpp implement it.
// Text is UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tdnn::runtime {

// ---- Libraries

// A shared library. It is never unloaded: drivers leave threads and exit handlers behind.
class Library {
 public:
  // Throws Unavailable, with the loader's reason and then `remedy`.
  Library(const std::string& name, const std::string& remedy);

  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_;
  std::string remedy_;
};

std::string cuda_driver_name();
std::string nvrtc_name(int major_version);

// ---- The environment

// The value of a variable; empty if it is not set.
std::string environment(const char* name);

// "NAME=value" and a zero byte, for each variable whose name begins with `prefix`.
std::string variables_named(std::string_view prefix);

// ---- Files

// Where this user's programs keep their caches. Empty if there is no such place.
std::filesystem::path user_caches();

// Makes the folder if it is missing. False if that fails or if another user could write to it.
bool make_private_folder(const std::filesystem::path& path);

// Readers see the old file or the whole new one. On failure the old one stays, and nothing else.
void publish_file(const std::filesystem::path& path, std::string_view content);

// ---- The process's OpenMP pool, which is torch's where torch is loaded

// Why the pool cannot be used, or null if it can.
const char* pool_fault();

// Calls work(closure, i) for each i below n_calls, spread over the pool's first n_threads.
// The pool must have no fault.
void run_on_pool(int n_calls, int n_threads, void (*work)(const void*, int), const void* closure);

}  // namespace tdnn::runtime
