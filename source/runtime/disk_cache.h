// Compiled kernels, and verdicts on them, kept between processes in a folder private to the user.
//
// The cache never raises: a damaged entry is a miss, and a folder that cannot be written, or that
// others could write, is not used.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tdnn::runtime {

// 16 hexadecimal digits. It detects accidents; the folder's permissions keep out malice.
std::string digest(std::string_view bytes);

// Empty if there is no usable one.
std::filesystem::path cache_folder();

// `key` must name all that the value depends on.
std::optional<std::string> read_cache(const std::string& key);
void write_cache(const std::string& key, std::string_view value);

}  // namespace tdnn::runtime
