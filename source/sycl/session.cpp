#include "sycl/session.h"

#include "runtime/system.h"

namespace tdnn::sycl {

Session::Session(const SyclOptions& options) {
  const std::string path = options.launcher.empty() ? TDNN_DEFAULT_LAUNCHER : options.launcher;
  if (path.empty()) {
    throw Unavailable("this build has no SYCL kernels. Build again with icpx on PATH.");
  }
  folder = std::filesystem::u8path(path).parent_path();
  decltype(tdnn_launcher)* interface = nullptr;
  runtime::Library(path, "Install the SYCL runtime that this launcher is named after.")
      .bind(interface, "tdnn_launcher");
  api = interface();
  if (const launcher::Error error = api->open(options.queue, options.cpu, &handle, &facts)) {
    throw Unavailable(
        std::string("SYCL could not open a device: ") + error + ". Install " +
        (options.cpu ? "the packages intel-opencl-rt and tbb." : "Intel's GPU driver."));
  }
}

Session::~Session() { api->close(handle); }

void check(launcher::Error error) {
  if (error) throw std::runtime_error(std::string("SYCL: ") + error);
}

}  // namespace tdnn::sycl
