// Usage: test-cpu [--best ISA] [--large | --only TEXT]
//   --best   fail unless this is the best instruction set found
//   --large  run the tests named large_*, which take a while, instead of the others
#include "harness.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

namespace tdnn::test {
namespace {

std::map<std::string, void (*)()>& tests() {
  static std::map<std::string, void (*)()> all;
  return all;
}

int n_failures = 0;
unsigned long long random_state;

unsigned draw_bits() {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return unsigned(random_state >> 40);
}

const float kSentinel = std::nanf("0x5a5a5");
constexpr Index kGuard = 32;

template <class To, class From>
To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

unsigned short high_half(float value) { return bit_cast<unsigned>(value) >> 16; }
bool is_sentinel(float value) { return bit_cast<unsigned>(value) == bit_cast<unsigned>(kSentinel); }

// The back ends that run what these values of TINY_DPCPP_NN_CPU_ISA name.
std::vector<std::unique_ptr<Backend>> open_backends(std::initializer_list<const char*> names) {
  std::vector<std::unique_ptr<Backend>> found;
  for (const char* name : names) {
    setenv("TINY_DPCPP_NN_CPU_ISA", name, 1);
    try {
      auto backend = make_cpu_backend();
      if (backend->description().find(name) != std::string::npos)
        found.push_back(std::move(backend));
    } catch (const Unavailable&) {  // of another architecture
    }
  }
  unsetenv("TINY_DPCPP_NN_CPU_ISA");
  return found;
}

}  // namespace

std::string current_case;

const std::vector<std::unique_ptr<Backend>>& backends() {
  static const auto all = open_backends({"baseline", "neon", "avx2", "avx512"});
  return all;
}

const std::vector<std::unique_ptr<Backend>>& bfloat16_backends() {
  static const auto all =
      open_backends({"emulated_avx512_bf16", "emulated_amx", "avx512_bf16", "amx"});
  return all;
}

bool add_test(const char* name, void (*body)()) { return tests().emplace(name, body).second; }

void check(bool ok, const std::string& what) {
  if (!ok && ++n_failures <= 30)
    std::printf("  FAILED %s [%s]\n", what.c_str(), current_case.c_str());
}

void check_throws(const std::string& message_part, const std::function<void()>& call) {
  std::string message = "no error";
  try {
    call();
  } catch (const std::exception& error) {
    message = error.what();
  }
  check(message.find(message_part) != std::string::npos, message_part + ", but: " + message);
}

void check_close(const std::string& name, const Floats& got, const Doubles& expected,
                 double tolerance) {
  double largest = 0;
  for (double value : expected) largest = std::max(largest, std::abs(value));
  // A shorter `expected` repeats, as a Buffer's rows do.
  for (std::size_t i = 0, j = 0; i < got.size(); ++i, j = j + 1 == expected.size() ? 0 : j + 1) {
    if (std::abs(got[i] - expected[j]) <= tolerance * largest) continue;
    char text[99];
    std::snprintf(text, sizeof text, "[%zu] is %.9g, not %.9g (largest %.3g)", i, got[i],
                  expected[j], largest);
    return check(false, name + text);
  }
}

bool same_bits(const Floats& a, const Floats& b) {
  return a.size() == b.size() &&
         (a.empty() || !std::memcmp(a.data(), b.data(), a.size() * sizeof(float)));
}

float round_to(DType dtype, float value) {
  if (dtype == DType::float32 || !std::isfinite(value)) return value;
  int exponent;
  const double fraction = std::frexp(value, &exponent);
  return float(std::ldexp(std::nearbyint(256 * fraction), exponent - 8));
}

Floats round_to(DType dtype, Floats values) {
  for (float& value : values) value = round_to(dtype, value);
  return values;
}

int draw_int(int low, int high) { return low + int(draw_bits() % unsigned(high - low + 1)); }

Floats draw_floats(Index n, float low, float high) {
  Floats values(n);
  for (float& value : values) value = float(low + (double(high) - low) * draw_bits() * 0x1p-24);
  return values;
}

Buffer::Buffer(Index n_rows, Index n_columns, const Floats& values, DType dtype)
    : n_rows_(n_rows),
      n_columns_(n_columns),
      stride_(n_columns + draw_from({0, 3})),
      start_(kGuard + draw_int(0, 3)),
      memory_(start_ + n_rows * stride_ + kGuard, kSentinel) {
  for (Index row = 0; row < n_rows && !values.empty(); ++row) {
    std::copy_n(&values[row * n_columns % values.size()], n_columns, data() + row * stride_);
  }
  if (dtype == DType::float32) return;
  for (float value : memory_) halves_.push_back(high_half(round_to(dtype, value)));
}

Matrix Buffer::matrix(bool present) {
  if (!present) return {};
  return halves_.empty() ? Matrix{data(), stride_}
                         : Matrix{&halves_[start_], stride_, DType::bfloat16};
}

Floats Buffer::values() const {
  Floats widened, values;
  for (unsigned half : halves_) {
    widened.push_back(half == high_half(kSentinel) ? kSentinel : bit_cast<float>(half << 16));
  }
  const Floats& memory = halves_.empty() ? memory_ : widened;
  values.reserve(n_rows_ * n_columns_);
  auto at = memory.begin() + start_;
  bool intact = std::all_of(memory.begin(), at, is_sentinel);
  for (Index row = 0; row < n_rows_; ++row, at += stride_) {
    values.insert(values.end(), at, at + n_columns_);
    intact &= std::all_of(at + n_columns_, at + stride_, is_sentinel);
  }
  check(intact && std::all_of(at, memory.end(), is_sentinel), "a sentinel was overwritten");
  return values;
}

void with_workspace(std::size_t n_bytes, int n_threads,
                    const std::function<void(const Context&)>& run) {
  const std::size_t n = n_bytes / sizeof(float);
  const std::unique_ptr<float, void (*)(void*)> memory(
      static_cast<float*>(std::aligned_alloc(64, (n + kGuard + 15) / 16 * 64)), std::free);
  std::fill_n(memory.get(), n + kGuard, kSentinel);
  run({nullptr, memory.get(), n_threads});
  check(std::all_of(memory.get() + n, memory.get() + n + kGuard, is_sentinel), "workspace overrun");
}

}  // namespace tdnn::test

int main(int argc, char** argv) {
  using namespace tdnn::test;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::string only, best;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "--large") {
      only = "large_";
    } else if (i + 1 < argc && (flag == "--only" || flag == "--best")) {
      (flag == "--only" ? only : best) = argv[++i];
    } else {
      std::puts("usage: test-cpu [--best ISA] [--large | --only TEXT]");
      return 2;
    }
  }
  for (const auto* all : {&backends(), &bfloat16_backends()}) {
    for (const auto& backend : *all) std::puts(backend->description().c_str());
  }
  const std::string chosen = tdnn::make_cpu_backend()->description();
  const std::string widest = backends().back()->description();
  check(chosen.find(widest) == 0 && chosen.find("emulated") == std::string::npos,
        "the default is " + chosen);
  check(chosen.find(best) != std::string::npos, "the best instruction set is not " + best);
  int n_run = 0;
  for (const auto& [name, body] : tests()) {
    if (only.empty() ? name.find("large_") == 0 : name.find(only) == std::string::npos) continue;
    std::puts(name.c_str());
    random_state = name.size();
    current_case = "";
    body();
    ++n_run;
  }
  std::printf("%d tests, %d failed checks\n", n_run, n_failures);
  return n_failures || !n_run;
}
