// A grid's features, from levels that fit in local memory. A work-group knows one column of each
// row, and writing it there would cost as much as the look-ups in global memory that it saves. So
// it writes whole columns, which WordsToRows or the network then reads.
#pragma once

#include "tiny_dpcpp_nn/kernels/encoding/grid_local.h"

namespace tdnn::kernels {

template <int kDims>
struct GridLocalForward : LocalGridKernel {
  using Args = GridLocalForwardArgs;

  template <DType kWord, int N>
  static TDNN_DEVICE unsigned pack(const Vec<float, N>& values) {
    return N == 1 ? bit_cast<unsigned>(values[0]) : pack_pair(kWord, values[0], values[N - 1]);
  }

  template <DType kWord>
  static TDNN_DEVICE void run_as(const Args& args, char* local) {
    constexpr int kPerWord = kWord == DType::float32 ? 1 : 2;

    const GridArgs& grid = args.local.grid;
    const GridShape shape = grid_shape();
    const LocalShare share(args.local, local);
    unsigned* table = reinterpret_cast<unsigned*>(local);
    const float* source = static_cast<const float*>(grid.table) +
                          share.level.first_entry * grid.n_features +
                          share.column_in_level * kPerWord;
#pragma unroll 8
    for (int i = arch::thread(); i < int(share.level.n_entries); i += kThreads) {
      const float* from = source + i * grid.n_features;
      table[i] = pack<kWord>(shape.aligned ? arch::load_vector<kPerWord>(from)
                                           : load_elements<kPerWord>(from));
    }
    arch::sync_group();

    unsigned* column = args.features.words + Index(share.column) * args.features.stride;
    int row = share.first_row + arch::thread();
    if (row >= share.end_row) return;
    Sample<kDims> next(grid, shape, row);
    for (; row < share.end_row; row += kThreads) {
      const Sample<kDims> sample = next;
      if (row + kThreads < share.end_row) next = {grid, shape, row + kThreads};
      Vec<float, kPerWord> sums{};
      for_each_corner(share.level, shape, sample, [&](unsigned entry, const Dual& weight) {
        const unsigned word = table[entry];
        TDNN_UNROLL
        for (int f = 0; f < kPerWord; f++) {
          const float value = kPerWord == 1 ? bit_cast<float>(word) : unpack_one(kWord, word, f);
          sums[f] += value * (shape.second_order ? weight.tangent : weight.value);
        }
      });
      column[row] = pack<kWord>(sums);
    }
  }

  static TDNN_DEVICE void run(const Args& args, char* local) {
    switch (args.features.dtype) {
      case DType::float32: return run_as<DType::float32>(args, local);
      case DType::float16: return run_as<DType::float16>(args, local);
      case DType::bfloat16: return run_as<DType::bfloat16>(args, local);
    }
  }
};

// One thread for each kWordsPerThread words of a row.
struct WordsToRows : EncodingKernel {
  using Args = WordsToRowsArgs;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const WordColumns& features = args.features;
    const unsigned threads_per_row = (features.n_columns + kWordsPerThread - 1) / kWordsPerThread;
    const int row = global_thread() / threads_per_row;
    const int first = global_thread() % threads_per_row * kWordsPerThread;
    const int n_valid = features.n_columns - first;
    if (row >= args.n_rows) return;

    Vec<unsigned, kWordsPerThread> words{};
    TDNN_UNROLL
    for (int i = 0; i < kWordsPerThread; i++) {
      if (first + i < features.n_stored)
        words[i] = features.words[Index(first + i) * features.stride + row];
    }
    if (features.dtype != DType::float32) {
      return store_pairs(element_at<unsigned short>(args.y, row, 2 * first), words, 2 * n_valid);
    }
    Vec<float, kWordsPerThread> values;
    TDNN_UNROLL
    for (int i = 0; i < kWordsPerThread; i++) values[i] = bit_cast<float>(words[i]);
    store_run(args.y, row, first, values, n_valid);
  }
};

}  // namespace tdnn::kernels
