// Packs the weights as strips. Each work-group writes one.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/params.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/args.h"

namespace tdnn::kernels::mlp {

template <class Unit>
struct PackStrips {
  using Args = PackStripsArgs;
  static constexpr int kThreads = kHelperThreads, kMinGroups = 1, kLanes = arch::kLanes;

  static TDNN_DEVICE void run(const Args& args, char*) {
    using Packing = typename Unit::template Packing<true>;
    const StripLayout& layout = args.layout;
    const Strip strip = find(layout, arch::group() % (arch::n_groups() - kMaxRing));
    char* const first = args.strips + Index(arch::group()) * kStripBytes;
    for (int word = arch::thread(); word < kStripBytes / 4; word += kThreads) {
      const int result = word / 8, pair = word % 8;
      const auto read = [&](int operand) TDNN_INLINE {
        const int down = 16 * strip.result + result, across = 16 * strip.operand + operand;
        const Place place = strip.is_transposed
                                ? place_of(layout.layers, strip.layer, across, down)
                                : place_of(layout.layers, strip.layer, down, across);
        return read_weight(layout.layers, args.params.weights, place, 0);
      };
      const Block block = Block::at<Packing::kStep>(first, 1, result / 16, 0);
      *reinterpret_cast<unsigned*>(block.data + Packing::offset(block, result % 16, pair)) =
          arch::pack(typename Unit::Format{}, read(2 * pair), read(2 * pair + 1));
    }

    float* const biases =
        reinterpret_cast<float*>(args.strips + Index(arch::n_groups()) * kStripBytes);
    const int n_threads = arch::n_groups() * kThreads;
    for (int i = arch::group() * kThreads + arch::thread(); i < layout.n_biases(); i += n_threads) {
      biases[i] = read_bias(args.params.biases, bias_place(layout.layers, i));
    }
  }

 private:
  struct Strip {
    int layer;
    bool is_transposed;
    int result, operand;  // its first tiles in the layer's grid
  };

  static TDNN_DEVICE Strip find(const StripLayout& layout, int index) {
    const Layers& layers = layout.layers;
    int section = 0;
    for (; index >= layout.n_strips(section); section++) index -= layout.n_strips(section);
    const int n_across = layout.operand_tiles(section);
    const int result = index / n_across * kStripTiles, operand = index % n_across;
    if (section < layout.n_forward) return {section, false, result, operand};
    const int layer = layers.n_hidden - (section - layout.n_forward);
    if (layer > 0) return {layer, true, result, operand};
    const int reader = layers.input_reader(operand / layers.hidden_tiles);
    return {reader, true, result + (reader ? layers.hidden_tiles : 0),
            operand % layers.hidden_tiles};
  }
};

}  // namespace tdnn::kernels::mlp
