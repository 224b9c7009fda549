// A network's outputs with their derivatives. A sub-group takes its samples through all layers once
// for each direction, and one load of the weights serves the three parts.
#pragma once

#include "tiny_dpcpp_nn/kernels/mlp/derivatives/chain_rule.h"
#include "tiny_dpcpp_nn/kernels/mlp/derivatives/config.h"
#include "tiny_dpcpp_nn/kernels/mlp/derivatives/scaling.h"
#include "tiny_dpcpp_nn/kernels/mlp/params.h"
#include "tiny_dpcpp_nn/kernels/mlp/rows.h"

namespace tdnn::kernels::derivatives {

// A layer's sizes in tiles. Unlike its index, they are constants wherever the shape is.
struct Layer {
  int index;
  int n_hidden_tiles, n_input_tiles;  // that it reads, in the order of its columns
  int n_output_tiles;
};

// The way from the input to the outputs, which backward takes too.
template <class C>
class Sweep {
 protected:
  using Unit = typename C::Unit;
  using Sums = typename C::Sums;
  using Tile = typename C::Tile;
  using Column = typename C::Column;
  using Block = Column[C::kBlock];

  TDNN_DEVICE Sweep(const Args& args, const Shape& shape, Relay<C>& relay)
      : args_(args), shape_(shape), scales_(args), relay_(relay) {}

  static TDNN_DEVICE StoredTiles<C> scratch(const Args& args) {
    const Index owner = Index(arch::group()) * kSubGroups + arch::sub_group();
    return StoredTiles<C>::at(args.scratch + owner * args.scratch_bytes);
  }

  // The whole work-group calls body() equally often.
  template <class Body>
  TDNN_DEVICE void for_each_pass(Body body) {
    constexpr Index kGroupRows = kSubGroups * Unit::kRows;
    for (Index first = args_.first_row + arch::group() * kGroupRows; first < args_.end_row;
         first += arch::n_groups() * kGroupRows) {
      row_ = first + arch::sub_group() * Unit::kRows;
      TDNN_NO_UNROLL
      for (direction_ = 0; direction_ < args_.n_directions; direction_++) body();
    }
  }

  template <class Body>
  TDNN_DEVICE void for_each_part(Body body) const {
    TDNN_UNROLL
    for (int part = 0; part < kParts; part++) {
      if (part <= shape_.order) body(part);
    }
  }

  TDNN_DEVICE Layer first_layer() const {
    return {0, 0, mlp::tiles_of(shape_.layers.n_inputs), shape_.layers.hidden_tiles};
  }
  TDNN_DEVICE Layer hidden_layer(int index) const {
    const mlp::Layers& layers = shape_.layers;
    const bool is_skip = layers.skips && layers.reads_input(index);
    return {index, layers.hidden_tiles, is_skip ? mlp::tiles_of(layers.n_inputs) : 0,
            layers.hidden_tiles};
  }
  TDNN_DEVICE Layer output_layer() const {
    const mlp::Layers& layers = shape_.layers;
    return {layers.n_hidden, layers.hidden_tiles, 0, mlp::tiles_of(layers.n_outputs)};
  }

  // Leaves the last hidden layer's results in the relay. keep(f, layer, tile, z) sees each product.
  template <class Keep>
  TDNN_DEVICE void hidden_layers(Keep keep) {
    const auto apply = [&](const Layer& layer) TDNN_FORCED {
      products(layer, [&](int tile, Column& z) TDNN_FORCED {
        mlp::with_activation(shape_.activation, [&](auto f) TDNN_FORCED {
          keep(f, layer.index, tile, z);
          activate<C>(f, z);
        });
        pass_on(tile, z);
      });
      relay_.pass();
    };
    apply(first_layer());
    TDNN_NO_UNROLL
    for (int index = 1; index < shape_.layers.n_hidden; index++) apply(hidden_layer(index));
  }

  // Calls use(tile, z) for each tile of a layer's products.
  template <class Use>
  TDNN_DEVICE void products(const Layer& layer, Use use) const {
    TDNN_UNROLL_BY(C::kUnroll)
    for (int first = 0; first < layer.n_output_tiles; first += C::kBlock) {
      const int n_tiles = layer.n_output_tiles - first;
      Block z{};
      for_each_in_block(n_tiles, [&](int j) TDNN_FORCED { z[j][0] = biases(layer, first + j); });
      const auto add_column = [&](int in, auto get) TDNN_FORCED {
        add(z, n_tiles, get,
            [&](int j) TDNN_FORCED { return weights(false, layer, first + j, in); });
      };
      TDNN_UNROLL_BY(C::kUnroll)
      for (int t = 0; t < layer.n_hidden_tiles; t++) {
        add_column(t, [&](int part) TDNN_FORCED { return relay_.get(t, part); });
      }
      TDNN_NO_UNROLL
      for (int t = 0; t < layer.n_input_tiles; t++) {
        add_column(layer.n_hidden_tiles + t, [&](int part) TDNN_FORCED { return input(t, part); });
      }
      for_each_in_block(n_tiles, [&](int j) TDNN_FORCED { use(first + j, z[j]); });
    }
  }

  template <class Body>
  static TDNN_DEVICE void for_each_in_block(int n_tiles, Body body) {
    TDNN_UNROLL
    for (int j = 0; j < C::kBlock; j++) {
      if (j == 0 || j < n_tiles) body(j);
    }
  }

  // Adds the tiles get(part), times the weights block_of(j), to sums[j].
  template <class Get, class BlockOf>
  TDNN_DEVICE void add(Block& sums, int n_tiles, Get get, BlockOf block_of) const {
    typename C::Tiles tiles;
    for_each_part([&](int part) TDNN_FORCED { tiles[part] = get(part); });
    for_each_in_block(n_tiles, [&](int j) TDNN_FORCED {
      const auto block = block_of(j);
      for_each_part([&](int part)
                        TDNN_FORCED { Unit::multiply(sums[j][part], tiles[part], block); });
    });
  }

  // Where a layer's block lies among the packed weights, and in a slab.
  TDNN_DEVICE int block_index(const Layer& layer, int out, int in) const {
    return shape_.layers.first_block(layer.index) +
           out * (layer.n_hidden_tiles + layer.n_input_tiles) + in;
  }

  TDNN_DEVICE auto weights(bool transposed, const Layer& layer, int out, int in) const {
    using Packing = typename Unit::template Packing<false>;
    return Unit::template load_weights<false>(
        transposed
            ? mlp::transposed_block<Packing>(shape_.layers, args_.packed, layer.index, out, in)
            : kernels::Block{
                  const_cast<char*>(args_.packed) + block_index(layer, out, in) * mlp::kBlockBytes,
                  0});
  }

  TDNN_DEVICE void pass_on(int tile, const Column& column) {
    for_each_part([&](int part)
                      TDNN_FORCED { relay_.set(tile, part, mlp::pack_tile<C>(column[part])); });
  }

  // One part of a caller's matrices, along the present direction.
  TDNN_DEVICE mlp::Rows<C> rows(const Parts<Matrix>& matrices, const Parts<int>& access, int part,
                                int n_columns) const {
    Matrix matrix = matrices[part];
    if (part) matrix.data = static_cast<float*>(matrix.data) + direction_ * n_columns;
    return {matrix, access[part], n_columns, args_.end_row};
  }

  TDNN_DEVICE Tile input(int tile, int part) const {
    const mlp::Rows<C> x = rows(args_.x, shape_.x, part, shape_.layers.n_inputs);
    if (part == 0) return x.load_tile(row_, tile, args_.input_padding);
    if (shape_.x[part]) return mlp::pack_tile<C>(x.load_scaled(row_, tile, scales_.of_part(part)));
    Sums axis{};
    TDNN_UNROLL
    for (int i = 0; part == 1 && i < C::kValues; i++) {
      axis[i] = 16 * tile + Unit::column() + i % Unit::kRun == direction_ ? scales_.of_part(1) : 0;
    }
    return mlp::pack_tile<C>(axis);
  }

  const Args& args_;
  const Shape shape_;
  const Scales<Unit::kLanes> scales_;
  Relay<C>& relay_;
  Index row_ = 0;  // the sub-group's first sample
  int direction_ = 0;

 private:
  TDNN_DEVICE Sums biases(const Layer& layer, int tile) const {
    Sums sums{};
    if (!shape_.layers.bias) return sums;
    const auto run = *reinterpret_cast<const Vec<float, Unit::kRun>*>(
        args_.packed + shape_.layers.n_blocks() * mlp::kBlockBytes +
        (layer.index * shape_.layers.hidden_tiles + tile) * 64 + 4 * Unit::column());
    TDNN_UNROLL
    for (int i = 0; i < C::kValues; i++) sums[i] = run[i % Unit::kRun];
    return sums;
  }
};

template <class C>
class Forward : Sweep<C> {
  using Column = typename C::Column;

 public:
  using Args = derivatives::Args;
  static constexpr int kThreads = C::kThreads, kMinGroups = C::kMinGroups, kLanes = C::Unit::kLanes;

  static TDNN_DEVICE void run(const Args& args, char*) {
    const Shape shape = C::Resolver::resolve(args.shape);
    Relay<C> relay(Sweep<C>::scratch(args), shape.passed_tiles(false));
    Forward(args, shape, relay).run();
  }

 private:
  using Sweep<C>::Sweep;

  TDNN_DEVICE void run() {
    this->for_each_pass([&]() TDNN_FORCED {
      if (this->row_ >= this->args_.end_row) return;
      this->hidden_layers([](auto, int, int, const Column&) TDNN_FORCED {});
      this->products(this->output_layer(),
                     [&](int tile, Column& z) TDNN_FORCED { write(tile, z); });
    });
  }

  TDNN_DEVICE void write(int tile, Column& z) const {
    const Shape& shape = this->shape_;
    mlp::with_activation(shape.output_activation, [&](auto f) TDNN_FORCED { activate<C>(f, z); });
    this->for_each_part([&](int part) TDNN_FORCED {
      if (!shape.y[part] || (part == 0 && this->direction_ > 0)) return;
      this->rows(this->args_.y, shape.y, part, shape.layers.n_outputs)
          .store(this->row_, tile, mlp::scaled(z[part], this->scales_.of_part(part, -1)));
    });
  }
};

}  // namespace tdnn::kernels::derivatives
