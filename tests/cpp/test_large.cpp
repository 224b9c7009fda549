// Offsets past 2^31 and 2^32 elements, and very long sums. The big arrays are mapped lazily, so
// these need little memory.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compare.h"

namespace tdnn::test {

std::shared_ptr<float> map_zeros(Index n) {
  const std::size_t n_bytes = n * sizeof(float);
  void* memory = mmap(nullptr, n_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<float*>(memory), [n_bytes](float* start) { munmap(start, n_bytes); }};
}

// Every row but the last is 0, so the first layer's gradient is the last row's alone.
TEST(large_batch_of_more_than_2_to_31_elements) {
  const NetworkSpec spec{128, 1, 16, 0};
  const Index n_rows = (1 << 24) + 67;
  const auto x = map_zeros(n_rows * 128);
  const Floats last = draw_floats(128, 0, 1), params(spec.n_params(), 1);
  std::copy(last.begin(), last.end(), x.get() + (n_rows - 1) * 128);
  const auto network = backends().back()->network(spec, DType::float32);
  Floats y(n_rows, NAN), dparams(spec.n_params());
  run_forward(*network, Forward{n_rows, params.data(), {x.get(), 128}, {y.data(), 1}}, 2);
  check_close("y", {y.back()}, {std::accumulate(last.begin(), last.end(), 0.)}, 1e-6);
  CHECK(std::count(y.begin(), y.end(), 0.f) == n_rows - 1);
  float one = 1;
  run_backward(
      *network,
      NetworkBackward{
          {n_rows, params.data(), {x.get(), 128}, {&one, 0}, {}, {}, dparams.data(), {}}, {}},
      2);
  CHECK(std::equal(last.begin(), last.end(), dparams.begin()));
}

TEST(large_row_offsets) {
  const EncodingSpec encoding = concatenate(3, {make_grid(3, 8, 2, 64)});
  const NetworkSpec network{16, 16, 16, 1};
  const Index n_rows = 131, wide = (1 << 26) + 1;
  const Floats params = draw_floats(network.n_params() + encoding.n_params(), -1, 1);
  const Floats x = draw_floats(3 * n_rows, 0, 1);
  // The columns are x, the features and y.
  const auto run = [&](const Backend& backend, Index stride) {
    const auto memory = map_zeros(n_rows * stride);
    float* rows = memory.get();
    for (Index row = 0; row < n_rows; ++row) std::copy_n(&x[3 * row], 3, rows + row * stride);
    run_forward(*backend.encoded_network(encoding, network, DType::float32),
                EncodedForward{{n_rows, params.data(), {rows, stride}, {rows + 19, stride}},
                               {rows + 3, stride}},
                2);
    Floats all;
    for (Index row = 0; row < n_rows; ++row)
      all.insert(all.end(), rows + row * stride, rows + row * stride + 35);
    return all;
  };
  for (const auto& backend : backends()) CHECK(same_bits(run(*backend, wide), run(*backend, 35)));
}

TEST(large_table_of_more_than_2_to_32_parameters) {
  EncodingPart grid = make_grid(1, 8, 1, 8, Interpolation::nearest);
  grid.levels = {{0, 0x1p30f, (1u << 30) + 1, 1u << 30, 0}};
  const auto table = map_zeros(grid.n_params());
  const Floats entry = draw_floats(8, 1, 2);
  std::copy(entry.begin(), entry.end(), table.get() + (Index(3) << 28) * 8);
  for (const auto& backend : backends()) {
    float x = 0.75f;
    Floats y(8);
    run_forward(*backend->encoding(concatenate(1, {grid}), DType::float32),
                Forward{1, table.get(), {&x, 1}, {y.data(), 8}}, 1);
    CHECK(same_bits(y, entry));
  }
}

TEST(large_batch_keeps_a_network_gradient_accurate) {
  const NetworkSpec spec{2, 1, 4, 1, Activation::tanh, Activation::none, true};
  compare(spec, {1'000'003, 2, draw_floats(2 * 5, -1, 1), draw_params(spec)});
}

// Its records do not fit in one slab.
TEST(large_batch_through_a_grid) {
  const EncodingSpec spec = concatenate(2, {make_grid(2, 8, 7, 1 << 15)});
  compare(spec, {200'003, 6, draw_floats(2 * 1009, 0, 1), draw_floats(spec.n_params(), -1, 1)});
}

}  // namespace tdnn::test
