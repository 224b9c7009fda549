#include "options.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace benchmark {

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
};

template <Index kLow, Index kHigh>
Index integer(const Flag& flag) {
  const double n = flag.number();
  if (n >= kLow && n <= kHigh && n == std::floor(n)) return Index(n);
  flag.refuse("a whole number from " + std::to_string(kLow) + " to " + std::to_string(kHigh));
}

template <auto kParse>
auto list(const Flag& flag) {
  std::vector<decltype(kParse(flag))> items;
  std::istringstream stream(flag.value + ",");
  for (std::string item; std::getline(stream, item, ',');)
    items.push_back(kParse({flag.name, item}));
  return items;
}

int width(const Flag& flag) {
  const Index n = integer<16, 128>(flag);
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

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  constexpr Index kMost = Index(1) << 40;
  Options options;
  options.n_threads = std::max(1u, std::thread::hardware_concurrency());
  CLI::App app;
  // A missing value is an empty one, which each parser refuses in its own words.
  const auto flag = [&](const char* name, auto& to, auto parse, const char* help) {
    const auto set = [=, &to](const std::string& value) { to = parse({name, value}); };
    app.add_option_function<std::string>(name, set, help)->expected(0, 1)->take_last();
  };
  flag("--backend", options.backend, backend, "auto (the default), sycl, cuda, cpu or sycl-cpu");
  flag("--width", options.widths, list<width>, "multiples of 16 (default: 16,32,64,128)");
  flag("--depth", options.depth, integer<0, 64>, "hidden layers (default: 4)");
  flag("--batch", options.batch, integer<1, kMost>, "rows, such as 1000 (default: up to 2^22)");
  flag("--type", options.dtypes, list<dtype>,
       "half,bfloat16 (the default), on cpu float32 or bfloat16");
  flag("--iterations", options.iterations, integer<1, kMost>, "default: as --seconds allows");
  flag("--seconds", options.seconds, seconds, "the time budget of a case (default: 1)");
  flag("--threads", options.n_threads, integer<1, 1024>, "of the cpu back end (default: all)");
  flag("--json", options.json, path, "a file to write the results to as well");
  flag("--nvrtc", options.nvrtc, path, "the NVRTC library, if it is not the system's");
  flag("--launcher", options.launcher, path, "the SYCL launcher, if not the build folder's");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code()) throw std::invalid_argument(error.what());
    app.exit(error);
    return {};
  }
  return options;
}

}  // namespace benchmark
