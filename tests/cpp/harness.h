// Test registration, checks, and buffers with sentinels. It needs no library, so that a bare cross
// compiler can build it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tiny_dpcpp_nn/cpu.h"

namespace tdnn::test {

using Doubles = std::vector<double>;
using Floats = std::vector<float>;

// One back end for each instruction set that the processor has.
const std::vector<std::unique_ptr<Backend>>& backends();

// One for each kind of bfloat16 product that it has, and for the emulation of each.
const std::vector<std::unique_ptr<Backend>>& bfloat16_backends();
inline const auto& backends(DType dtype) {
  return dtype == DType::float32 ? backends() : bfloat16_backends();
}

bool add_test(const char* name, void (*body)());
#define TEST(name)                                               \
  void name();                                                   \
  const bool name##_added = ::tdnn::test::add_test(#name, name); \
  void name()

// Printed with each failure.
extern std::string current_case;
void check(bool ok, const std::string& what);
#define CHECK(condition) ::tdnn::test::check(condition, #condition)
void check_throws(const std::string& message_part, const std::function<void()>& call);
// The error of each value must be within `tolerance` times the largest expected value.
void check_close(const std::string& name, const Floats& got, const Doubles& expected,
                 double tolerance);
bool same_bits(const Floats& a, const Floats& b);

// To the nearest value of that type.
float round_to(DType dtype, float value);
Floats round_to(DType dtype, Floats values);

// The same numbers on every platform.
int draw_int(int low, int high);
Floats draw_floats(Index n, float low, float high);
template <class T>
T draw_from(std::initializer_list<T> choices) {
  return choices.begin()[draw_int(0, int(choices.size()) - 1)];
}

// A misaligned matrix among sentinels, which also fill any gap between its rows. They are NaNs, so
// reading one shows as well as overwriting one.
class Buffer {
 public:
  // The rows repeat `values`, or are sentinels if there are none.
  Buffer(Index n_rows, Index n_columns, const Floats& values = {}, DType dtype = DType::float32);

  float* data() { return memory_.data() + start_; }
  Matrix matrix(bool present = true);
  // Checks the sentinels too.
  Floats values() const;

 private:
  Index n_rows_, n_columns_, stride_, start_;
  Floats memory_;
  std::vector<unsigned short> halves_;  // in place of that, in bfloat16
};

// Runs `run` with a workspace of exactly `n_bytes`, full of NaNs and followed by sentinels.
void with_workspace(std::size_t n_bytes, int n_threads,
                    const std::function<void(const Context&)>& run);

template <class F, class Call>
void run_forward(const F& f, const Call& call, int n_threads) {
  with_workspace(f.workspace_bytes(call, n_threads), n_threads,
                 [&](const Context& context) { f.forward(call, context); });
}

template <class F, class Call>
void run_backward(const F& f, const Call& call, int n_threads) {
  with_workspace(f.workspace_bytes(call, n_threads), n_threads,
                 [&](const Context& context) { f.backward(call, context); });
}

}  // namespace tdnn::test
