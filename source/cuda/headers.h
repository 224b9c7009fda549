// The kernels' source, which the build embeds for NVRTC.
#pragma once

#include <vector>

namespace tdnn::cuda {

struct Headers {
  std::vector<const char*> names;  // as they are included
  std::vector<const char*> texts;
  const char* hash;  // of all of them
};

const Headers& headers();

}  // namespace tdnn::cuda
