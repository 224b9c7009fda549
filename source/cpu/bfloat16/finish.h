// Takes 16 x 16 sums of a product to their place in its result.
#pragma once

#include "cpu/bfloat16/blocks.h"
#include "cpu/simd/activation.h"

namespace tdnn::cpu::TDNN_ISA {

// `sums` has kSide floats a row, and belongs at this row and column of p.c.
using Finisher = void (*)(const Product& p, const ProductActivation&, const float* sums, int row,
                          int column);

// Calls visit(even row, odd row, the even row's offset in c, the pair's offset in a packed c).
template <class Visit>
TDNN_INLINE void for_each_pair(const Product& p, const float* sums, int row, int column,
                               Visit visit) {
  const Index stride = p.c_stride;
  const float* biases = p.row_biases;
  Index at = row * stride + column, packed_at = row / 2 * stride + column;
  for (int i = 0; i < kBlock; i += 2, at += 2 * stride, packed_at += stride) {
    for (int j = 0; j < kBlock; j += kLanes) {
      Vec even = load(sums + i * kSide + j), odd = load(sums + (i + 1) * kSide + j);
      if (biases) even += biases[row + i], odd += biases[row + i + 1];
      visit(even, odd, at + j, packed_at + j);
    }
  }
}

inline void finish_store(const Product& p, const ProductActivation&, const float* sums, int row,
                         int column) {
  for_each_pair(p, sums, row, column,
                [c = p.c, stride = p.c_stride](Vec even, Vec odd, Index at, Index) {
                  store(c + at, even);
                  store(c + at + stride, odd);
                });
}

inline void finish_gate(const Product& p, const ProductActivation&, const float* sums, int row,
                        int column) {
  for_each_pair(p, sums, row, column,
                [c = p.c, gate = p.factors](Vec even, Vec odd, Index, Index at) {
                  const Halves halves = Halves(make_pairs(even, odd));
                  store(c + at, Vec((load<Halves>(gate + at) & 0x7fff) != 0 ? halves : Halves{}));
                });
}

inline void finish_scale(const Product& p, const ProductActivation&, const float* sums, int row,
                         int column) {
  const float *even_factors = p.factors, *odd_factors = p.factors + p.c_stride;
  for_each_pair(p, sums, row, column, [=, c = p.c](Vec even, Vec odd, Index at, Index packed_at) {
    store(c + packed_at, make_pairs(even * load(even_factors + at), odd * load(odd_factors + at)));
  });
}

template <class F>
void finish_values(const Product& p, const ProductActivation& a, const float* sums, int row,
                   int column) {
  for_each_pair(p, sums, row, column,
                [f = F{a.factor}, c = p.c](Vec even, Vec odd, Index, Index at) {
                  store(c + at, make_pairs(f(even).value, f(odd).value));
                });
}

template <class F>
void finish_with_slopes(const Product& p, const ProductActivation& a, const float* sums, int row,
                        int column) {
  const auto activate = [f = F{a.factor}, a](Vec z, Index at) __attribute__((always_inline)) {
    const Activated result = f(z);
    store(a.slopes + at, result.slope);
    if (a.curvatures) store(a.curvatures + at, result.curvature);
    return result.value;
  };
  for_each_pair(p, sums, row, column,
                [&, c = p.c, stride = p.c_stride](Vec even, Vec odd, Index at, Index packed_at) {
                  store(c + packed_at, make_pairs(activate(even, at), activate(odd, at + stride)));
                });
}

inline Finisher finisher_of(const ProductActivation& activation) {
  Finisher finisher = nullptr;
  with_activation(activation.kind, activation.factor, [&](auto f) {
    finisher = activation.slopes ? finish_with_slopes<decltype(f)> : finish_values<decltype(f)>;
  });
  return finisher;
}

// Null if the sums can go straight to c.
inline Finisher finisher_of(const Product& p) {
  switch (p.finish) {
    case Finish::store: return p.row_biases ? finish_store : nullptr;
    case Finish::relu: return finish_values<Activate<Activation::relu>>;
    case Finish::gate: return finish_gate;
    case Finish::scale: return finish_scale;
    case Finish::add: break;
  }
  return nullptr;
}

}  // namespace tdnn::cpu::TDNN_ISA
