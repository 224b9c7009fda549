// The products of a network's layers with tiles that have one sample a lane, in the job's
// precision.
//
// In bfloat16 a tile is packed before a product reads it. A hidden layer's activation, a gate and a
// scale leave it so. Any other result is float32, and its owner calls pack() when it is final.
#pragma once

#include "cpu/simd/activation.h"
#include "cpu/simd/product.h"

namespace tdnn::cpu::TDNN_ISA {

inline int n_inputs_of(const NetworkJob& job) { return job.layers[0].main.n_inputs; }
inline int n_outputs_of(const NetworkJob& job) { return job.layers[job.n_layers - 1].n_outputs; }

inline const float* biases_of(const NetworkJob& job, int i) {
  return job.layers[i].biases >= 0 ? job.biases + job.layers[i].biases : nullptr;
}

// A hidden ReLU is applied as part of its layer's product. It needs no slopes, since its values say
// where they are 0.
inline bool is_hidden_relu(const NetworkJob& job, int i) {
  return i < job.n_layers - 1 && job.layers[i].activation == Activation::relu;
}

// The columns of layer i that multiply the network's input. There may be none.
inline const Columns& input_columns(const NetworkJob& job, int i) {
  return i ? job.layers[i].skip : job.layers[0].main;
}

// The job's copy of these columns of layer i for backward, or null.
inline const float* backward_weights(const NetworkJob& job, int i, const Columns& columns) {
  const Layer& layer = job.layers[i];
  const bool is_square = i > 0 && i < job.n_layers - 1 && &columns == &layer.main;
  if (!job.backward_weights || !is_square) return nullptr;
  return job.backward_weights + Index(i - 1) * layer.n_outputs * job.hidden_stride;
}

// Adds to the sums for some columns of layer i. `gradient` has a row for each output, and `in` for
// each sample.
inline Product weight_gradient(const NetworkJob& job, int i, const Columns& columns,
                               Factor gradient, const float* in, Index in_stride, int n_samples,
                               Sums sums, PrefetchList& prefetches) {
  const Layer& layer = job.layers[i];
  Product p = product_of(gradient, in, in_stride, sums.weights + columns.sums, layer.sums_stride,
                         {layer.n_outputs, n_samples, columns.n_inputs}, prefetches);
  p.finish = Finish::add;
  if (job.is_wide) p.ahead = p.c + 12 * p.c_stride, p.ahead_stride = p.c_stride;
  return p;
}

// What a layer reads: the result of the layer before, and the network's input.
struct LayerInputs {
  Lines main, skip;
};

// How a product ends.
struct Ending {
  Finish finish = Finish::store;
  const float* factors = nullptr;
};

class LineProducts {
 public:
  static constexpr int kAllLines = __INT_MAX__;

  LineProducts(const NetworkJob& job, Index pitch, int n_samples, PrefetchList& prefetches)
      : job_(job), pitch_(pitch), n_samples_(n_samples), prefetches_(prefetches) {}

  // The lines as a product reads them, which in bfloat16 is a packed copy at `to`.
  Lines pack(Lines from, int n_lines, float* to) const {
    if (!job_.bfloat16) return from;
    job_.bfloat16->pack_right(from.data, from.pitch, to, pitch_, n_lines, n_samples_);
    return {to, pitch_};
  }
  void pack(float* tile, int n_lines) const { pack({tile, pitch_}, n_lines, tile); }

  // Some rows of the network's input, or of a direction, as a product reads them.
  void load_inputs(const Matrix& matrix, Index row, float* tile) const {
    const int n_inputs = n_inputs_of(job_);
    if (job_.bfloat16 && matrix.dtype == DType::float32 && n_inputs >= kMaxLanes) {
      return job_.bfloat16->pack_rows(row_of(matrix, row), matrix.stride, tile, pitch_, n_inputs,
                                      n_samples_);
    }
    load_tile(matrix, row, n_samples_, n_inputs, {tile, pitch_});
    pack(tile, n_inputs);
  }

  // out = W in, for the weights W of layer i.
  void apply(int i, const LayerInputs& in, float* out, Ending ending = {}) const {
    Product p = last_product(i, in, nullptr, out);
    run(p, ending);
  }

  // All of layer i, with its biases and its activation. Its sums also go to `kept`, if present.
  void apply_layer(int i, const LayerInputs& in, const ActivationTiles& out,
                   const Matrix& kept = {}) const {
    const Layer& layer = job_.layers[i];
    if (kept.data) plan_prefetch(prefetches_, kept, {0, n_samples_}, layer.n_outputs);
    Product p = last_product(i, in, biases_of(job_, i), out.values);
    if (job_.bfloat16 && i < job_.n_layers - 1 && !kept.data) {
      const ProductActivation activation{layer.activation, layer.factor, out.slopes,
                                         out.curvatures};
      return job_.bfloat16->multiply(p, &activation);
    }
    const bool is_relu = is_hidden_relu(job_, i) && !job_.bfloat16;
    run(p, {is_relu ? Finish::relu : Finish::store});
    if (kept.data) store_tile({out.values, pitch_}, n_samples_, layer.n_outputs, kept, 0);
    if (!is_relu) activate_sums(i, out);
  }

  // The rest of layer i, whose float32 sums are in `out`.
  void activate_sums(int i, const ActivationTiles& out) const {
    activate(job_.layers[i], out, n_samples_, pitch_);
    if (i < job_.n_layers - 1) pack(out.values, job_.layers[i].n_outputs);
  }

  // The gradient of the outputs of layer i - 1, from that of the sums of layer i. Lines of
  // `gradient` from `n_lines` on must be 0.
  void pull_back(int i, const float* gradient, float* out, Ending ending = {},
                 int n_lines = kAllLines) const {
    Product p = transposed_product(i, job_.layers[i].main, gradient, out, n_lines);
    run(p, ending);
  }

  // Collects the terms of all layers that read the network's input.
  struct InputGradient {
    float* tile;
    bool is_set = false;
  };

  void add_input_gradient(int i, const float* gradient, InputGradient& sum) const {
    if (!input_columns(job_, i).n_inputs) return;
    Product p = transposed_product(i, input_columns(job_, i), gradient, sum.tile, kAllLines);
    p.resumes = sum.is_set;
    run(p);
    sum.is_set = true;
  }

  // The sum runs over the samples, so the inputs are transposed first.
  void add_weight_gradient(int i, const float* gradient, const LayerInputs& in,
                           const GradientScratch& to, int n_lines = kAllLines) const {
    const Layer& layer = job_.layers[i];
    const auto add = [&](const Columns& columns, Lines lines) {
      Product p = weight_gradient(job_, i, columns, {gradient, pitch_, 1}, lines.data, lines.pitch,
                                  n_samples_, to.sums, prefetches_);
      p.n_rows = min(p.n_rows, n_lines);
      if (job_.bfloat16) return job_.bfloat16->add_outer_products(p, to.rows);
      transpose(lines.data, lines.pitch, to.rows, to.rows_stride, columns.n_inputs, n_samples_);
      p.b = to.rows, p.b_stride = to.rows_stride;
      multiply(p);
    };
    add(layer.main, in.main);
    if (layer.skip.n_inputs) add(layer.skip, in.skip);
  }

  // Adds the first `n_samples` of each line.
  void add_bias_gradient(int i, const float* gradient, int n_samples, Sums sums) const {
    const Layer& layer = job_.layers[i];
    if (layer.biases < 0) return;
    const int last_vector = whole_vectors(n_samples) - kLanes;
    const Ints in_use = lane_numbers() < n_samples - last_vector;
    const auto add = [&](int output, const float* terms, auto unpack) {
      Vec sum = in_use ? unpack(load(terms + last_vector)) : Vec{};
      for (int at = 0; at < last_vector; at += kLanes) sum += unpack(load(terms + at));
      add_to(sums.biases + layer.bias_sums + Index(output) * kMaxLanes, sum);
    };
    for (int output = 0; output < layer.n_outputs; ++output) {
      if (!job_.bfloat16) {
        add(output, gradient + output * pitch_, [](Vec v) { return v; });
      } else if (output % 2) {
        add(output, gradient + output / 2 * pitch_, [](Vec v) { return odd_of_pairs(v); });
      } else {
        add(output, gradient + output / 2 * pitch_, [](Vec v) { return even_of_pairs(v); });
      }
    }
  }

 private:
  void run(Product& p, Ending ending = {}) const {
    p.finish = ending.finish, p.factors = ending.factors;
    job_.bfloat16 ? job_.bfloat16->multiply(p, nullptr) : multiply(p);
  }

  // The product that completes W in + biases. What a skip layer adds is in `out` by then.
  Product last_product(int i, const LayerInputs& in, const float* biases, float* out) const {
    const Layer& layer = job_.layers[i];
    const auto product = [&](const Columns& columns, Lines lines) {
      const Factor weights =
          job_.bfloat16 ? Factor{job_.packed + columns.packed, padded_pairs(columns.n_inputs), 1}
                        : Factor{job_.params + columns.weights, layer.weights_stride, 1};
      return product_of(weights, lines.data, lines.pitch, out, pitch_,
                        {layer.n_outputs, columns.n_inputs, n_samples_}, prefetches_);
    };
    if (layer.skip.n_inputs) {
      Product first = product(layer.skip, in.skip);
      first.row_biases = biases;
      run(first);
    }
    Product p = product(layer.main, in.main);
    p.resumes = layer.skip.n_inputs;
    p.row_biases = p.resumes ? nullptr : biases;
    return p;
  }

  // out = W^T gradient, for some columns W of layer i.
  Product transposed_product(int i, const Columns& columns, const float* gradient, float* out,
                             int n_lines) const {
    const Layer& layer = job_.layers[i];
    Factor weights{job_.params + columns.weights, 1, layer.weights_stride};
    if (job_.bfloat16) {
      weights = {job_.packed + columns.packed_transpose, padded_pairs(layer.n_outputs), 1};
    } else if (const float* copy = backward_weights(job_, i, columns)) {
      weights = {copy, job_.hidden_stride, 1};
    }
    return product_of(weights, gradient, pitch_, out, pitch_,
                      {columns.n_inputs, min(layer.n_outputs, n_lines), n_samples_}, prefetches_);
  }

  const NetworkJob& job_;
  Index pitch_;
  int n_samples_;
  PrefetchList& prefetches_;
};

}  // namespace tdnn::cpu::TDNN_ISA
