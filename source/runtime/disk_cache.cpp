#include "runtime/disk_cache.h"

#include <cstdio>

#include "runtime/files.h"
#include "runtime/system.h"

namespace tdnn::runtime {
namespace {

constexpr std::size_t kDigestSize = 16;

std::filesystem::path root() {
  const auto chosen = std::filesystem::u8path(environment("TINY_DPCPP_NN_CACHE_DIR"));
  if (!chosen.empty()) return chosen;
  const std::filesystem::path caches = user_caches();
  return caches.empty() ? caches : caches / "tiny_dpcpp_nn";
}

}  // namespace

std::string digest(std::string_view bytes) {
  unsigned long long hash = 0xcbf29ce484222325;  // FNV-1a
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kDigestSize + 1];
  std::snprintf(text, sizeof(text), "%016llx", hash);
  return text;
}

std::filesystem::path cache_folder() {
  const std::filesystem::path parent = root();
  if (parent.empty() || !make_private_folder(parent / "kernels")) return {};
  return parent / "kernels";
}

// An entry is the value's digest, the key, a zero byte and the value.
std::optional<std::string> read_cache(const std::string& key) {
  const auto folder = cache_folder();
  if (folder.empty()) return std::nullopt;
  const auto entry = read_file(folder / digest(key));
  const std::size_t start = kDigestSize + key.size() + 1;
  if (!entry || entry->size() < start) return std::nullopt;
  std::string value = entry->substr(start);
  if (entry->compare(0, start, digest(value) + key + '\0') != 0) return std::nullopt;
  return value;
}

void write_cache(const std::string& key, std::string_view value) {
  const auto folder = cache_folder();
  if (folder.empty()) return;
  publish_file(folder / digest(key), (digest(value) + key + '\0').append(value));
}

}  // namespace tdnn::runtime
