// What networks and encodings compute for one row, written as plainly as possible.
#pragma once

#include "autodiff.h"
#include "tiny_dpcpp_nn/spec.h"

namespace tdnn::test {

using Jets = std::vector<Jet>;

Jet activate(const NetworkSpec& spec, Activation activation, Jet z);
Jets evaluate(const NetworkSpec& spec, const Jets& params, Jets x);
Jets evaluate(const EncodingSpec& spec, const Jets& params, Jets x);

}  // namespace tdnn::test
