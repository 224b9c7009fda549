// A vector of numbers with their derivatives along v.
#pragma once

#include "cpu/simd/vec.h"

namespace tdnn::cpu::TDNN_ISA {

struct Dual {
  Vec value, tangent;
};

TDNN_INLINE Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.tangent + b.tangent}; }
TDNN_INLINE Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.tangent - b.tangent}; }
TDNN_INLINE Dual operator*(Dual a, Dual b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}
TDNN_INLINE Dual operator*(float factor, Dual a) { return {factor * a.value, factor * a.tangent}; }

}  // namespace tdnn::cpu::TDNN_ISA
