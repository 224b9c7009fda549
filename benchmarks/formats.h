// The three number formats, on the host.
#pragma once

#include <vector>

#include "benchmark.h"

namespace benchmark {

using Values = std::vector<double>;
using Bytes = std::vector<unsigned char>;

struct Format {
  const char* name;
  int bytes;
  int mantissa_bits;
  int exponent_bias;
};

const Format& format(DType dtype);
double round_to(DType dtype, double value);
Bytes encode(DType dtype, const Values& values);
Values decode(DType dtype, const Bytes& bytes);

}  // namespace benchmark
