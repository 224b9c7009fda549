// Large results usually land in fresh memory, and faulting that in 4 KiB at a time can take longer
// than computing them. So calls ask for huge pages for the large buffers that they overwrite.
#pragma once

#include "tiny_dpcpp_nn/types.h"

namespace tdnn::cpu {

// Only a hint: the system may ignore it, and the contents stay as they are.
void prefer_huge_pages(void* data, Index n_floats);
// Leaves alone a matrix that is absent, or is mostly gaps between its rows.
void prefer_huge_pages(const Matrix& result, Index n_rows, int n_columns);

}  // namespace tdnn::cpu
