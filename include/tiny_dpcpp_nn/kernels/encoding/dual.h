// A value with its derivative along the direction v.
#pragma once

#include "tiny_dpcpp_nn/kernels/arch/arch.h"

namespace tdnn::kernels {

struct Dual {
  float value;
  float tangent;
};

TDNN_DEVICE Dual operator+(const Dual& a, const Dual& b) {
  return {a.value + b.value, a.tangent + b.tangent};
}
TDNN_DEVICE Dual operator-(const Dual& a, const Dual& b) {
  return {a.value - b.value, a.tangent - b.tangent};
}
TDNN_DEVICE Dual operator*(const Dual& a, const Dual& b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}
TDNN_DEVICE Dual operator*(float factor, const Dual& a) {
  return {factor * a.value, factor * a.tangent};
}

}  // namespace tdnn::kernels
