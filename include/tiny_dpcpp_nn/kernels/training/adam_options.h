// The settings of tiny-cuda-nn's Adam that most programs leave alone. The defaults do nothing.
#pragma once

namespace tdnn::kernels {

// "Dense" parameters are a network's weights. The others are the entries of a grid's tables.
struct AdamOptions {
  bool steps_dense = true;
  bool steps_tables = true;
  bool skips_zeros = true;  // whether a table entry whose gradient is 0 is left alone
  float table_l2_reg = 0;
  float table_rate_factor = 1;
  float max_gradient = 0;  // 0 for no limit
  float relative_decay = 0;
  float absolute_decay = 0;
  float max_weight = 0;  // 0 for no limit
};

// AdaBound's limits on the factor of the first moment. There are none while `high` is 0.
struct AdamBounds {
  float low = 0, high = 0;
};

}  // namespace tdnn::kernels
