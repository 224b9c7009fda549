#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace tdnn::runtime {

inline std::optional<std::string> read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  if (error || !file) return std::nullopt;
  std::string content(size, '\0');
  content.resize(file.read(content.data(), size).gcount());
  return content;
}

}  // namespace tdnn::runtime
