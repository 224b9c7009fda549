// Random data, and the results that it should give.
#pragma once

#include "formats.h"

namespace benchmark {

// A batch repeats this many random rows, so that the host can afford the exact result of all of
// it. The number is prime, which keeps the repeats from lining up with a kernel's tiles.
constexpr Index kPeriod = 1021;

struct Data {
  Values weights;  // row-major [out, in] matrices, first to last
  Values x;        // kPeriod rows
  Values dy;
};

struct Results {
  Values y;         // kPeriod rows
  Values dweights;  // over the whole batch; empty for inference
};

Data random_data(const Case& c);
// In float64, with the activations rounded between the layers as the kernels round them.
Results expected_results(const Case& c, const Data& data);
// In the L2 norm. `actual` is compared with `expected`, repeated, from element `first` on.
double relative_error(const Values& actual, const Values& expected, Index first = 0);
double tolerance(const Case& c);

}  // namespace benchmark
