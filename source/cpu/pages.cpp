#include "cpu/pages.h"

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tdnn::cpu {

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index n_floats) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (!data || n_floats < Index(2 * kHugePage / sizeof(float))) return;
  // Only pages that lie wholly inside the buffer.
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const std::uintptr_t end = (start + n_floats * sizeof(float)) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void prefer_huge_pages(const Matrix& result, Index n_rows, int n_columns) {
  if (result.stride > 2 * n_columns) return;
  const Index n_elements = (n_rows - 1) * result.stride;
  prefer_huge_pages(result.data, result.dtype == DType::float32 ? n_elements : n_elements / 2);
}

}  // namespace tdnn::cpu
