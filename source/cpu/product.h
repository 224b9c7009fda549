// The arguments of a matrix product, and the kernels that compute one in bfloat16. This is plain
// data, under the rules of kernels.h.
#pragma once

#include "tiny_dpcpp_nn/types.h"

namespace tdnn::cpu {

// Memory that will be needed soon. Products fetch a little of it between their blocks, while the
// multipliers are busy. The last region comes first.
struct PrefetchList {
  struct Region {
    const char* run;
    Index stride, length, n_fetched;  // in bytes
    int n_runs;
  };
  static constexpr int kCapacity = 12;

  Region regions[kCapacity];
  int n_regions;
};

// A matrix that is read one element at a time, so it may be transposed or not.
struct Factor {
  const float* data;
  Index row_stride;
  Index column_stride;
};

enum class Finish {
  store,
  relu,
  gate,   // 0 where `factors` is not positive: the derivative of a ReLU
  scale,  // times `factors`
  add,    // to what c holds
};

// c[i][j] = finish(row_biases[i] or column_biases[j] or c[i][j] + sum over k of a[i][k] * b[k][j])
struct Product {
  Factor a;
  const float* b;
  Index b_stride;
  float* c;
  Index c_stride;
  int n_rows;
  int n_terms;
  int n_columns;  // whole vectors
  int n_wanted;   // the other columns may get any finite values
  Finish finish;
  const float* row_biases;
  const float* column_biases;
  bool resumes;          // c holds the sums of earlier terms. There are no biases then.
  const float* factors;  // laid out like c
  PrefetchList* prefetches;
  // Or null. Memory that later blocks need. As a block of c is written, its like here is fetched.
  const float* ahead;
  Index ahead_stride;
};

// An activation of a product's sums. Its derivatives are written, laid out like c, unless null.
struct ProductActivation {
  Activation kind;
  float factor;
  float* slopes;
  float* curvatures;
};

// The processor's bfloat16 instructions multiply pairs of adjacent terms, so both factors of a
// product are packed first. A pair takes the place of one float, with the even term in the low
// half. The terms are padded with zeros to a multiple of 32.
// - A right factor has a row for each pair of terms.
// - A left factor is a sequence of blocks of 16 rows and 16 pairs, first along the terms.
// The rows of a result are padded to a multiple of 16, and so are the biases, with zeros.
struct Bfloat16Kernels {
  static constexpr int kBlock = 16;

  // With more terms than this, a sum costs more than a trip through memory.
  int max_cheap_terms;
  // A thread calls these before its first product and after its last.
  void (*start)();
  void (*stop)();
  // A row-major matrix as a left factor and, unless `transposed` is null, its transpose as another.
  void (*pack_left)(const float* from, Index stride, int n_rows, int n_columns, float* packed,
                    float* transposed);
  // `to` may be `from`.
  void (*pack_right)(const float* from, Index from_stride, float* to, Index to_stride, int n_terms,
                     int n_columns);
  // The same from the transpose, which has a row for each column.
  void (*pack_rows)(const float* from, Index from_stride, float* to, Index to_stride, int n_terms,
                    int n_columns);
  // a.row_stride counts a row's pairs, and there are no column biases. An activation, a ReLU, a
  // gate and a scale leave c packed as a right factor. A gate's factors are packed so too.
  void (*multiply)(const Product&, const ProductActivation*);
  // Adds a times the transpose of b to c, where both are packed as right factors, with any content
  // beyond n_terms columns. `scratch` holds half a float for each padded element of both.
  void (*add_outer_products)(const Product&, float* scratch);
};

}  // namespace tdnn::cpu
