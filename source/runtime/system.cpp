#include "runtime/system.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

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

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) return std::nullopt;
  std::string content(size, '\0');
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (!file) return std::nullopt;
  content.resize(std::fread(content.data(), 1, size, file));
  std::fclose(file);
  return content;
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

}  // namespace tdnn::runtime
