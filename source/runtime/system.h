// What the GPU back ends ask of the operating system. A port to another one replaces system.cpp.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tdnn::runtime {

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

// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

std::optional<std::string> read_file(const std::filesystem::path& path);

// Makes the folder if it is missing. False if that fails or if another user could write to it.
bool make_private_folder(const std::filesystem::path& path);

// Readers see the old file or the whole new one. On failure the old one stays, and nothing else.
void publish_file(const std::filesystem::path& path, std::string_view content);

}  // namespace tdnn::runtime
