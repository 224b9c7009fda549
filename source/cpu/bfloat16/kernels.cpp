// Products in bfloat16 with float32 sums. This is compiled once for the processor's instructions
// and once for their emulation, which TDNN_ISA names.
#include "cpu/bfloat16/finish.h"
#include "cpu/bfloat16/packing.h"
#include "cpu/simd/prefetch.h"

namespace tdnn::cpu::TDNN_ISA {
namespace {

// The vector units finish each block, a quarter at a time, while the multiplier works on the next.
template <class Multiplier>
__attribute__((noinline)) void multiply_blocks(const Product& p, int n_pairs, Finisher finish,
                                               const ProductActivation& activation = {}) {
  alignas(64) float sums[kSide * kSide];
  int last_row = 0, last_column = 0, quarter = 4;
  const auto finish_quarters = [&](int n) __attribute__((always_inline)) {
    for (; n > 0 && quarter < 4; --n, ++quarter) {
      const int i = quarter / 2 * kBlock, j = quarter % 2 * kBlock;
      if (last_row + i >= p.n_rows || last_column + j >= p.n_columns) continue;
      finish(p, activation, sums + i * kSide + j, last_row + i, last_column + j);
    }
  };
  const int n_steps = whole_blocks(n_pairs) / kBlock, per_step = (4 + n_steps - 1) / n_steps;
  const auto meanwhile = [&]() __attribute__((always_inline)) {
    prefetch_some(*p.prefetches, n_steps > 2 ? 8 : 16);
    finish_quarters(per_step);
  };
  const bool adds = p.resumes || p.finish == Finish::add;
  for (int row = 0; row < p.n_rows; row += kSide) {
    for (int column = 0; column < p.n_columns; column += kSide) {
      float* c = p.c + row * p.c_stride + column;
      Multiplier::multiply(
          {p.a.data + row * p.a.row_stride, kBlock * p.a.row_stride, p.b + column, p.b_stride,
           min(kSide, p.n_rows - row), n_pairs, min(kSide, p.n_columns - column),
           adds ? c : nullptr, p.c_stride, finish ? sums : c, finish ? kSide : p.c_stride},
          meanwhile);
      if (finish) last_row = row, last_column = column, quarter = 0;
    }
  }
  finish_quarters(4);
  if (finish && finish != finish_store) {
    const int n_written = whole_blocks(p.n_rows) / 2;
    fill_tile({p.c + n_written * p.c_stride, p.c_stride}, padded_pairs(p.n_rows) - n_written,
              p.n_columns, 0);
  }
}

template <class Multiplier>
void multiply(const Product& p, const ProductActivation* activation) {
  const int n_pairs = (p.n_terms + 1) / 2;
  if (!activation) return multiply_blocks<Multiplier>(p, n_pairs, finisher_of(p));
  multiply_blocks<Multiplier>(p, n_pairs, finisher_of(*activation), *activation);
}

template <class Multiplier>
void add_outer_products(const Product& product, float* scratch) {
  Product p = product;
  const int n_pairs = padded_pairs(p.n_terms);
  float* right = scratch + Index(whole_blocks(p.n_rows)) * n_pairs;
  const Index right_stride = whole_blocks(p.n_columns) | kBlock;
  repack_left(p.a.data, p.a.row_stride, p.n_rows, p.n_terms, scratch);
  repack_right(p.b, p.b_stride, whole_blocks(p.n_columns), p.n_terms, right, right_stride);
  p.a = {scratch, n_pairs, 1}, p.b = right, p.b_stride = right_stride;
  multiply_blocks<Multiplier>(p, n_pairs, nullptr);
}

template <class M>
constexpr Bfloat16Kernels kKernelsOf{
    M::kMaxCheapTerms, M::start,  M::stop,     pack_left,
    pack_right,        pack_rows, multiply<M>, add_outer_products<M>};

}  // namespace

extern const Bfloat16Kernels amx_kernels = kKernelsOf<Amx>;
extern const Bfloat16Kernels avx512_bf16_kernels = kKernelsOf<Avx512Bf16>;

}  // namespace tdnn::cpu::TDNN_ISA
