#include "report.h"

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>

#include "check.h"

namespace benchmark {
namespace {

const char* mode_name(Mode mode) { return mode == Mode::training ? "training" : "inference"; }

// Counted as Intel's benchmark counts them, whatever a kernel recomputes or leaves out.
double operations(const Case& c) {
  return (c.mode == Mode::training ? 3 : 1) * 2. * c.batch * c.n_weights();
}

// Forward reads x and the weights, and writes y. Backward reads x, dy and the weights, and writes
// the weights' gradient.
double bytes(const Case& c) {
  const double matrix = double(c.batch) * c.width * format(c.dtype).bytes;
  const double weights = double(c.n_weights()) * sizeof(float);
  return c.mode == Mode::training ? 4 * matrix + 3 * weights : 2 * matrix + weights;
}

struct Figures {
  explicit Figures(const Measurement& m)
      : milliseconds(1e3 * m.seconds / m.iterations),
        intensity(operations(m.c) / bytes(m.c)),
        gigabytes(1e-6 * bytes(m.c) / milliseconds),
        gigaflops(1e-6 * operations(m.c) / milliseconds) {}
  double milliseconds, intensity, gigabytes, gigaflops;
};

std::string json_string(const std::string& text) {
  std::string escaped;
  for (const unsigned char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter < ' ' ? ' ' : letter;
  }
  return '"' + escaped + '"';
}

void write_case(std::ostream& out, const Measurement& m) {
  const Figures figures(m);
  out << "{\"mode\": " << json_string(mode_name(m.c.mode))
      << ", \"type\": " << json_string(format(m.c.dtype).name) << ", \"width\": " << m.c.width
      << ", \"depth\": " << m.c.depth << ", \"batch\": " << m.c.batch
      << ", \"iterations\": " << m.iterations << ", \"ms\": " << figures.milliseconds
      << ", \"flops_per_byte\": " << figures.intensity << ", \"gb_per_s\": " << figures.gigabytes
      << ", \"gflops_per_s\": " << figures.gigaflops << ", \"relative_error\": ";
  std::isfinite(m.error) ? out << m.error : out << "null";
  out << ", \"verified\": " << std::boolalpha << m.verified << "}";
}

}  // namespace

void print_configuration(const Device& device, const Case& c) {
  std::printf("\nDevice         %s (back end %s", device.backend->description().c_str(),
              device.backend_name.c_str());
  if (device.backend_name == "cpu") std::printf(", threads: %d", device.n_threads);
  std::printf(")\nConfiguration  %s, width %d, %d hidden layers, %s\n", mode_name(c.mode), c.width,
              c.depth, format(c.dtype).name);
  std::fflush(stdout);
}

void print_measurement(const Measurement& m) {
  const Figures figures(m);
  std::printf("Iterations     %lld, of batch %lld\n", m.iterations, m.c.batch);
  std::printf("Time           %.3f s, %.4f ms an iteration\n", m.seconds, figures.milliseconds);
  std::printf("Intensity      %.1f flops/byte\n", figures.intensity);
  std::printf("Bandwidth      %.1f GB/s\n", figures.gigabytes);
  std::printf("Throughput     %.1f Gflops/s\n", figures.gigaflops);
  std::printf("Result         %s: relative error %.1e, at most %.1e allowed\n",
              m.verified ? "verified" : "WRONG", m.error, tolerance(m.c));
  std::fflush(stdout);
}

void write_json(const std::string& path, const Device& device,
                const std::vector<Measurement>& measurements) {
  std::ofstream out(path);
  out << "{\n  \"device\": " << json_string(device.backend->description())
      << ",\n  \"backend\": " << json_string(device.backend_name) << ",\n  \"cases\": [";
  for (const Measurement& m : measurements) {
    write_case(out << (&m == measurements.data() ? "" : ",") << "\n    ", m);
  }
  out << "\n  ]\n}\n" << std::flush;
  if (!out) throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
}

}  // namespace benchmark
