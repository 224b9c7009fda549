// A launcher, and the device that it has opened.
#pragma once

#include <filesystem>

#include "sycl/launcher/launcher.h"
#include "tiny_dpcpp_nn/sycl.h"

namespace tdnn::sycl {

struct Session {
  explicit Session(const SyclOptions& options);
  Session(const Session&) = delete;
  ~Session();

  std::filesystem::path folder;  // of the launcher and the kernels
  const launcher::Interface* api = nullptr;
  launcher::Session* handle = nullptr;
  launcher::DeviceFacts facts{};
};

// Throws std::runtime_error if there is an error.
void check(launcher::Error error);

}  // namespace tdnn::sycl
