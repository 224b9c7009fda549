// The command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "benchmark.h"

namespace benchmark {

constexpr Index kDefaultBatch = Index(1) << 22;

struct Options {
  std::string backend = "auto";
  std::vector<int> widths{16, 32, 64, 128};
  std::vector<DType> dtypes;  // empty for all that the back end has
  int depth = 4;
  Index batch = 0;       // 0 for as much of kDefaultBatch as the device can do
  Index iterations = 0;  // 0 for as many as fit into `seconds`
  double seconds = 1;
  int n_threads = 1;
  std::string json;
  std::string nvrtc;
  std::string launcher;
};

// Nothing if it has printed the help. Throws std::invalid_argument, with the flag, its value and
// what is allowed.
std::optional<Options> parse_options(int argc, char** argv);

}  // namespace benchmark
