// What all calls share: checks of their arguments, and the division of their workspace.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "cpu/pages.h"
#include "cpu/threads.h"

namespace tdnn::cpu {

// Hands out aligned runs of floats. With no memory it only counts, so that one function can both
// size a workspace and divide it.
class Arena {
 public:
  explicit Arena(void* memory = nullptr) : memory_(static_cast<float*>(memory)) {}

  float* floats(Index n) {
    float* start = memory_ ? memory_ + used_ : nullptr;
    used_ += divide_up(n, kMaxLanes) * kMaxLanes;
    return start;
  }
  // Its lines are padded, since a product in bfloat16 writes them in blocks.
  float* tile(Index n_lines, Index pitch) {
    return floats(divide_up(n_lines, kMaxLanes) * kMaxLanes * pitch);
  }
  Index n_floats() const { return used_; }

 private:
  float* memory_;
  Index used_ = 0;
};

inline int pad_to_lanes(int n) { return int(divide_up(n, kMaxLanes)) * kMaxLanes; }
// An odd number of cache lines, so that the rows spread over all sets of the cache.
inline int stride_for(int n_columns) { return pad_to_lanes(n_columns) | kMaxLanes; }

inline std::size_t bytes_of(Index n_floats) { return std::size_t(n_floats) * sizeof(float); }

inline void add_to(float* __restrict total, const float* __restrict terms, Index n) {
  for (Index i = 0; i < n; ++i) total[i] += terms[i];
}

inline void require_present(const void* pointer, const char* name) {
  if (!pointer) throw std::invalid_argument(std::string("this call needs ") + name);
}

inline void refuse_float16(DType dtype) {
  if (dtype != DType::float16) return;
  throw std::invalid_argument("the CPU back end takes float32 and bfloat16, but got float16");
}

// For a network or an encoding that was made with `dtype`.
inline void check_call(Index n_rows, DType dtype, std::initializer_list<Matrix> matrices) {
  if (n_rows < 0) {
    throw std::invalid_argument("n_rows must not be negative, but is " + std::to_string(n_rows));
  }
  for (const Matrix& matrix : matrices) {
    if (!matrix.data || matrix.dtype == DType::float32 || matrix.dtype == dtype) continue;
    throw std::invalid_argument(std::string("this call takes only float32") +
                                (dtype == DType::float32 ? "" : " and bfloat16"));
  }
}

}  // namespace tdnn::cpu
