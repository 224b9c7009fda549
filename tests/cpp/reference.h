// What networks and encodings compute for one row, written as plainly as possible.
#pragma once

#include "autodiff.h"
#include "harness.h"
#include "tiny_dpcpp_nn/spec.h"

namespace tdnn::test {

using Jets = std::vector<Jet>;

Jet activate(const NetworkSpec& spec, Activation activation, Jet z);
// The hidden layers' values are rounded to `dtype`, so that each ReLU has the kernel's sign.
Jets evaluate(const NetworkSpec& spec, const Jets& params, Jets x, DType dtype = DType::float32);
Jets evaluate(const EncodingSpec& spec, const Jets& params, Jets x, DType dtype = DType::float32);

}  // namespace tdnn::test
