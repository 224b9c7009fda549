#include "benchmark.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "report.h"
#include "workload.h"

namespace benchmark {
namespace {

constexpr double kUsableMemory = 0.8;  // of what is free
constexpr Index kFirstBatch = 256;
constexpr int kMinIterations = 4;  // that a chosen batch leaves time for
constexpr double kMaxQueuedSeconds = 0.02;
constexpr Index kMaxQueuedLaunches = 64;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// One line that is rewritten on a terminal. A log gets a line every few seconds.
class Progress {
 public:
  ~Progress() {
    if (on_terminal_) std::fputs("\r\033[K", stderr);
  }
  void show(const std::string& text) {
    if (now() - shown_at_ < (on_terminal_ ? 0.1 : 5)) return;
    std::fprintf(stderr, on_terminal_ ? "\r\033[K%s" : "%s\n", text.c_str());
    shown_at_ = now();
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO);
  double shown_at_ = on_terminal_ ? 0 : now();
};

// Empty if the workload fits.
std::string memory_shortage(const Device& device, const Workload& workload) {
  const auto mib = [](std::size_t bytes) { return std::to_string(bytes >> 20) + " MiB"; };
  const MemoryNeed need = workload.memory_need();
  if (const std::size_t free = device.queue->free_bytes(); need.total > kUsableMemory * free) {
    return "needs " + mib(need.total) + ", too much of the " + mib(free) + " that are free";
  }
  if (const std::size_t most = device.queue->max_allocation_bytes(); need.largest > most) {
    return "needs " + mib(need.largest) + " in one piece, but the device allows " + mib(most);
  }
  return "";
}

double time_launches(const Device& device, const Workload& workload, Index n) {
  const double start = now();
  for (Index i = 0; i < n; i++) workload.launch();
  device.queue->wait();
  return now() - start;
}

// The seconds of one iteration, after a first that may have to compile kernels.
double warm_up(const Device& device, Workload& workload, const Data& data) {
  workload.upload(data);
  time_launches(device, workload, 1);
  return time_launches(device, workload, 1);
}

// Doubles a small batch for as long as memory and time allow, so no launch takes long unannounced.
Index choose_batch(const Device& device, const tdnn::Network& network, Case c, const Data& data,
                   double seconds) {
  std::string limit;
  for (c.batch = kFirstBatch; c.batch < kDefaultBatch; c.batch *= 2) {
    Progress progress;
    progress.show("Compiling kernels and trying batch " + std::to_string(c.batch));
    Case next = c;
    next.batch *= 2;
    limit = memory_shortage(device, Workload(device, network, next));
    if (!limit.empty()) break;
    Workload workload(device, network, c);
    if (2 * warm_up(device, workload, data) * kMinIterations > seconds) {
      limit = "would not leave enough iterations in --seconds";
      break;
    }
  }
  if (!limit.empty()) std::printf("Scaled down    batch %lld %s\n", 2 * c.batch, limit.c_str());
  return c.batch;
}

Measurement measure(const Device& device, Case c, const Options& options) {
  const std::unique_ptr<tdnn::Network> network = make_network(device, c);
  const Data data = random_data(c);
  if (!c.batch) c.batch = choose_batch(device, *network, c, data, options.seconds);
  Workload workload(device, *network, c);
  if (const std::string shortage = memory_shortage(device, workload); !shortage.empty()) {
    throw std::runtime_error("batch " + std::to_string(c.batch) + " " + shortage);
  }

  Progress progress;
  progress.show("Warming up with batch " + std::to_string(c.batch));
  const double estimate = std::max(warm_up(device, workload, data), 1e-7);
  const Index queued =
      std::clamp(Index(kMaxQueuedSeconds / estimate), Index(1), kMaxQueuedLaunches);
  const Index wanted = options.iterations ? options.iterations
                                          : std::max(Index(1), Index(options.seconds / estimate));
  Measurement m{c};
  while (m.iterations < wanted) {
    const Index n = std::min(queued, wanted - m.iterations);
    m.seconds += time_launches(device, workload, n);
    m.iterations += n;
    progress.show("Iteration " + std::to_string(m.iterations) + " of " + std::to_string(wanted));
  }
  m.error = workload.error(expected_results(c, data));
  m.verified = m.error <= tolerance(c);
  return m;
}

std::vector<DType> choose_dtypes(const Device& device, const Options& options) {
  const bool on_cpu = device.backend_name == "cpu";
  for (const DType dtype : options.dtypes) {
    if (on_cpu ? dtype != DType::float16 : dtype != DType::float32) continue;
    throw std::invalid_argument(
        "--type must be " + std::string(on_cpu ? "bfloat16 or float32" : "half or bfloat16") +
        " on the " + device.backend_name + " back end, but is " + format(dtype).name);
  }
  if (!options.dtypes.empty()) return options.dtypes;
  if (on_cpu) return {DType::float32};
  return {DType::float16, DType::bfloat16};
}

// Whether all results were right.
bool sweep(Mode mode, const Options& options) {
  const Device device = open_device(options);
  const std::vector<DType> dtypes = choose_dtypes(device, options);
  std::vector<Measurement> measurements;
  for (const DType dtype : dtypes) {
    for (const int width : options.widths) {
      const Case c{mode, dtype, width, options.depth, options.batch};
      print_configuration(device, c);
      print_measurement(measurements.emplace_back(measure(device, c, options)));
      if (!options.json.empty()) write_json(options.json, device, measurements);
    }
  }
  return std::all_of(measurements.begin(), measurements.end(),
                     [](const Measurement& m) { return m.verified; });
}

}  // namespace

int run(Mode mode, int argc, char** argv) {
  try {
    const std::optional<Options> options = parse_options(argc, argv);
    return !options || sweep(mode, *options) ? 0 : 1;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "error: %s. See --help.\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

}  // namespace benchmark
