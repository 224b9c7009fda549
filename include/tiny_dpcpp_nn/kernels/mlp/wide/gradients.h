// Sums deltas times operands over the records that WideBackward left. A work-group takes one panel
// of one layer, whose sums stay in registers, and a share of the rows.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/config.h"
#include "tiny_dpcpp_nn/kernels/mlp/wide/args.h"

namespace tdnn::kernels::mlp {

// `Plan` has a PanelTiling kTiling.
template <class Unit, class Plan>
class RecordGradients {
  using Tile = typename Unit::Tile;
  using Gradient = typename Unit::Gradient;
  static constexpr PanelTiling kTiling = Plan::kTiling;
  static constexpr int kOuts = kTiling.sub_groups, kIns = kTiling.inputs, kSteps = kTiling.steps;
  static constexpr int kBufferBytes = kTiling.buffer_bytes();
  static constexpr int kParts = 16 / Unit::kRows, kTileBytes = 32 * Unit::kRows;
  static constexpr int kInputTurns = (kIns * kSteps + kOuts - 1) / kOuts;
  using Parts = Tile[kParts];  // a block's 16 rows

 public:
  using Args = RecordGradientsArgs;
  static constexpr int kLanes = Unit::kLanes, kThreads = kOuts * kLanes;
  static constexpr int kMinGroups = kTiling.min_groups;

  static TDNN_DEVICE void run(const Args& args, char* local) {
    const Panel panel = find(args.layout, arch::group() % args.n_panels);
    const int share = arch::group() / args.n_panels, n_shares = arch::n_groups() / args.n_panels;
    const int n_turns = args.n_records / (kSteps * kParts);
    const Block ones = block(local + 2 * kBufferBytes, 1, 0, 0);
    if (arch::sub_group() == 0) store_ones(ones, args.is_folded);

    Gradient sums[kIns]{}, biases{};
    Fetched fetched{};
    if (share < n_turns) fetch(fetched, args, panel, share);
    int buffer = 0;  // while one is read, the other is written
    for (int turn = share; turn < n_turns; turn += n_shares, buffer = kBufferBytes - buffer) {
      char* const deltas = local + buffer;
      char* const inputs = deltas + kOuts * kSteps * kBlockBytes;
      store_local(fetched, deltas, inputs);
      if (turn + n_shares < n_turns) fetch(fetched, args, panel, turn + n_shares);
      if constexpr (Unit::kWarps > 1) Unit::publish();
      arch::sync_group();
      multiply(sums, panel, deltas, inputs);
      TDNN_UNROLL
      for (int step = 0; step < kSteps; step++) {
        if (!panel.has_biases) continue;
        Unit::multiply_outer(biases,
                             Unit::load_deltas(block(deltas, kOuts, step, arch::sub_group())),
                             Unit::load_inputs(ones));
      }
    }

    if (arch::sub_group() >= panel.n_outs) return;
    const Layers& layers = args.layout.layers;
    const int out = panel.first_out + arch::sub_group();
    const auto write = [&](int index, const Gradient& gradient) TDNN_INLINE {
      Unit::write_gradient(args.slabs + Index(share) * layers.slab_floats() + index * kBlockFloats,
                           gradient, args.slabs_are_set);
    };
    const int first =
        layers.first_block(panel.layer) + out * layers.in_tiles(panel.layer) + panel.first_in;
    TDNN_UNROLL
    for (int in = 0; in < kIns; in++) {
      if (in < panel.n_ins) write(first + in, sums[in]);
    }
    if (panel.has_biases)
      write(layers.n_blocks() + panel.layer * layers.hidden_tiles + out, biases);
  }

 private:
  struct Panel {
    int layer;
    int first_out, first_in, n_outs, n_ins;  // tiles of the layer's grid
    int deltas, inputs;                      // their places in a record
    bool has_biases;
  };

  // A sub-group's share of a turn: its own deltas, and some of the inputs.
  struct Fetched {
    Parts deltas[kSteps], inputs[kInputTurns];
  };

  static TDNN_DEVICE int min(int a, int b) { return a < b ? a : b; }

  static TDNN_DEVICE Panel find(const RecordLayout& record, int index) {
    constexpr PanelTiling tiling = Plan::kTiling;
    const Layers& layers = record.layers;
    int layer = 0;
    for (; index >= tiling.n_panels(layers, layer); layer++)
      index -= tiling.n_panels(layers, layer);
    const int n_across = tiling.panels_across(layers, layer), across = index % n_across;
    const int first_out = index / n_across * kOuts, n_hidden = layer ? layers.hidden_tiles : 0;
    // A panel lies in the hidden columns, or in the network's input.
    const int of_input = (across - tiling.panels_across(n_hidden)) * kIns;
    const bool is_hidden = of_input < 0;
    const int first_in = is_hidden ? across * kIns : n_hidden + of_input;
    return {layer,
            first_out,
            first_in,
            min(kOuts, layers.out_tiles(layer) - first_out),
            min(kIns, (is_hidden ? n_hidden : layers.in_tiles(layer)) - first_in),
            record.deltas(layer) + first_out,
            is_hidden ? record.operand(layer) + first_in : of_input,
            layers.bias && first_in == 0};
  }

  static TDNN_DEVICE Block block(char* grid, int n_tiles, int step, int tile) {
    return Block::at<Unit::template Packing<true>::kStep>(grid, n_tiles, step, tile);
  }
  // Of the kIns * kSteps blocks of inputs, the i-th that this sub-group brings.
  static TDNN_DEVICE unsigned input_block(int i) { return i * kOuts + arch::sub_group(); }

  // What lies past the panel's edge stays 0.
  static TDNN_DEVICE void fetch(Fetched& fetched, const Args& args, const Panel& panel, int turn) {
    const Index record_bytes = Index(args.layout.n_tiles()) * kTileBytes;
    const auto read = [&](Parts& parts, int step, int place) TDNN_INLINE {
      TDNN_UNROLL
      for (int part = 0; part < kParts; part++) {
        const int record = (turn * kSteps + step) * kParts + part;
        parts[part] =
            Unit::restore(args.records + record * record_bytes + place * kTileBytes, true);
      }
    };
    if (arch::sub_group() < panel.n_outs) {
      TDNN_UNROLL
      for (int step = 0; step < kSteps; step++) {
        read(fetched.deltas[step], step, panel.deltas + arch::sub_group());
      }
    }
    TDNN_UNROLL
    for (int i = 0; i < kInputTurns; i++) {
      const int step = input_block(i) / kIns, tile = input_block(i) % kIns;
      if (step < kSteps && tile < panel.n_ins) read(fetched.inputs[i], step, panel.inputs + tile);
    }
  }

  static TDNN_DEVICE void store_local(const Fetched& fetched, char* deltas, char* inputs) {
    TDNN_UNROLL
    for (int step = 0; step < kSteps; step++) {
      store_local(block(deltas, kOuts, step, arch::sub_group()), fetched.deltas[step]);
    }
    TDNN_UNROLL
    for (int i = 0; i < kInputTurns; i++) {
      const int step = input_block(i) / kIns, tile = input_block(i) % kIns;
      if (step < kSteps) store_local(block(inputs, kIns, step, tile), fetched.inputs[i]);
    }
  }

  static TDNN_DEVICE void store_local(Block to, const Parts& parts) {
    if constexpr (kParts == 2 && !Unit::kIsPlain) {
      Unit::store_local(to, parts[0], parts[1]);
    } else {
      TDNN_UNROLL
      for (int part = 0; part < kParts; part++) Unit::store_local(to, part, parts[part]);
    }
  }

  // A bias is a weight whose input is 1, and whose tangent is 0.
  static TDNN_DEVICE void store_ones(Block to, bool is_folded) {
    Parts parts;
    TDNN_UNROLL
    for (int i = 0; i < Unit::kRuns * Unit::kRun / 2; i++) {
      const float one = !is_folded || Unit::row(2 * i / Unit::kRun) < Unit::kRows / 2;
      parts[0][i] = parts[kParts - 1][i] = arch::pack(typename Unit::Format{}, one, one);
    }
    store_local(to, parts);
  }

  static TDNN_DEVICE void multiply(Gradient (&sums)[kIns], const Panel& panel, char* deltas,
                                   char* inputs) {
    const int out = arch::sub_group();
    if constexpr (Unit::kWarps > 1) {
      Unit::begin();
      TDNN_UNROLL
      for (int step = 0; step < kSteps; step++) {
        Unit::template start_outer<16 * kIns>([&](int in) -> Gradient& { return sums[in]; },
                                              block(deltas, kOuts, step, out - out % Unit::kWarps),
                                              block(inputs, kIns, step, 0), true);
      }
      Unit::commit();
      Unit::wait();
      TDNN_UNROLL
      for (int in = 0; in < kIns; in++) Unit::settle(sums[in]);
    } else if (out < panel.n_outs) {
      TDNN_UNROLL
      for (int step = 0; step < kSteps; step++) {
        const auto left = Unit::load_deltas(block(deltas, kOuts, step, out));
        TDNN_UNROLL
        for (int in = 0; in < kIns; in++) {
          Unit::multiply_outer(sums[in], left, Unit::load_inputs(block(inputs, kIns, step, in)));
        }
      }
    }
  }
};

template <int... kFields>
struct PlannedPanels {
  static constexpr PanelTiling kTiling{kFields...};
};

}  // namespace tdnn::kernels::mlp
