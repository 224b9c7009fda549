// A GPU kernel's prefetch buffer, with a sub-group of one lane. The matrix has no memory to spare,
// so that AddressSanitizer sees a read past its end.
#include "harness.h"
#include "tiny_dpcpp_nn/kernels/mlp/prefetch_buffer.h"

namespace tdnn::test {

TEST(a_prefetch_buffer_gets_its_rows_and_zeros_past_the_end) {
  constexpr int kCount = 16;
  for (int n_columns : {1, 3, 20, 126}) {
    for (int n_rows : {1, 5, 16, 19, 31, 32}) {
      std::vector<short> rows(n_rows * n_columns);
      for (short& value : rows) value = draw_int(1, 30000);
      for (int first_row = 0; first_row < n_rows + 2 * kCount; first_row += kCount) {
        current_case = std::to_string(n_rows) + " x " + std::to_string(n_columns) + " from row " +
                       std::to_string(first_row);
        std::vector<short> got(kCount * n_columns, -1), expected = rows;
        const kernels::mlp::PrefetchBuffer buffer{2 * n_columns,
                                                  reinterpret_cast<char*>(got.data())};
        buffer.request<kCount>({rows.data(), n_columns, DType::float16}, first_row, n_rows);
        expected.resize((first_row + kCount) * n_columns);
        expected.erase(expected.begin(), expected.begin() + first_row * n_columns);
        CHECK(got == expected);
      }
    }
  }
}

}  // namespace tdnn::test
