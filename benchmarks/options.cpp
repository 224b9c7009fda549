#include "options.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace benchmark {

const char* const kFlags =
    R"(  --backend NAME    auto (the default), sycl, cuda, cpu, or sycl-cpu for SYCL's CPU device
  --width N,...     multiples of 16 up to 128 (default: 16,32,64,128)
  --depth N         hidden layers (default: 4)
  --batch N         rows, such as 1000 or 2^20 (default: 2^22, or what the device can do)
  --type NAME,...   half, bfloat16 (the defaults), or on the cpu back end float32
  --iterations N    default: as many as fit into --seconds
  --seconds S       the time budget of a case (default: 1)
  --threads N       of the cpu back end (default: all)
  --json FILE       write the results there too
  --nvrtc FILE      the NVRTC library, if it is not the system's
  --launcher FILE   the SYCL launcher, if it is not the one in the build folder
)";

namespace {

struct Flag {
  std::string name;
  std::string value;

  [[noreturn]] void refuse(const std::string& allowed) const {
    throw std::invalid_argument(name + " must be " + allowed + ", but is \"" + value + "\"");
  }

  // NaN unless all of the value is a number, or a power of two such as 2^20.
  double number() const {
    const bool is_power = value.rfind("2^", 0) == 0;
    const char* start = value.c_str() + (is_power ? 2 : 0);
    char* end;
    const double parsed = std::strtod(start, &end);
    return end == start || *end ? NAN : is_power ? std::exp2(parsed) : parsed;
  }

  Index integer(Index low, Index high) const {
    const double n = number();
    if (n >= low && n <= high && n == std::floor(n)) return Index(n);
    refuse("a whole number from " + std::to_string(low) + " to " + std::to_string(high));
  }

  template <class Parse>
  auto list(Parse parse) const {
    std::vector<decltype(parse(*this))> items;
    std::istringstream stream(value + ",");
    for (std::string item; std::getline(stream, item, ',');) items.push_back(parse({name, item}));
    return items;
  }
};

int width(const Flag& flag) {
  const Index n = flag.integer(16, 128);
  if (n % 16) flag.refuse("a multiple of 16");
  return int(n);
}

DType dtype(const Flag& flag) {
  if (flag.value == "half" || flag.value == "float16") return DType::float16;
  if (flag.value == "bfloat16" || flag.value == "bf16") return DType::bfloat16;
  if (flag.value == "float32" || flag.value == "float") return DType::float32;
  flag.refuse("half, bfloat16 or float32");
}

std::string backend(const Flag& flag) {
  for (const char* name : {"auto", "sycl", "cuda", "cpu", "sycl-cpu"}) {
    if (flag.value == name) return name;
  }
  flag.refuse("auto, sycl, cuda, cpu or sycl-cpu");
}

double seconds(const Flag& flag) {
  if (!(flag.number() > 0 && flag.number() <= 86400)) flag.refuse("above 0 and at most 86400");
  return flag.number();
}

std::string path(const Flag& flag) {
  if (flag.value.empty()) flag.refuse("a file");
  return flag.value;
}

void apply(const Flag& flag, Options& options) {
  // clang-format off
  if (flag.name == "--backend") options.backend = backend(flag);
  else if (flag.name == "--width") options.widths = flag.list(width);
  else if (flag.name == "--depth") options.depth = int(flag.integer(0, 64));
  else if (flag.name == "--batch") options.batch = flag.integer(1, Index(1) << 40);
  else if (flag.name == "--type") options.dtypes = flag.list(dtype);
  else if (flag.name == "--iterations") options.iterations = flag.integer(1, Index(1) << 40);
  else if (flag.name == "--seconds") options.seconds = seconds(flag);
  else if (flag.name == "--threads") options.n_threads = int(flag.integer(1, 1024));
  else if (flag.name == "--json") options.json = path(flag);
  else if (flag.name == "--nvrtc") options.nvrtc = path(flag);
  else if (flag.name == "--launcher") options.launcher = path(flag);
  else throw std::invalid_argument("there is no flag " + flag.name);
  // clang-format on
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  options.n_threads = std::max(1u, std::thread::hardware_concurrency());
  for (int i = 1; i < argc; i++) {
    const std::string word = argv[i];
    if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      apply({word.substr(0, equals), word.substr(equals + 1)}, options);
    } else {
      apply({word, ++i < argc ? argv[i] : ""}, options);
    }
  }
  return options;
}

}  // namespace benchmark
