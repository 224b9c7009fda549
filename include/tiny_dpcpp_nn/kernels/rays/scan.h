// Running sums and products along rays.
#pragma once

#include "tiny_dpcpp_nn/kernels/rays/packing.h"
#include "tiny_dpcpp_nn/kernels/rays/running.h"

namespace tdnn::kernels {

struct ScanInputs {
  Matrix x;
  Packing rays;
  bool is_product, is_inclusive;

  template <class Arguments>
  void describe_inputs(Arguments& a) {
    a.input("inputs", x, rays.n_samples);
    a.scalar("is_product", is_product);
    a.scalar("is_inclusive", is_inclusive);
    rays.describe(a);
    a.zero_outputs(rays.may_have_gaps());
  }
};

struct Scan : PerSubGroup<Scan>, ScanInputs {
  float* y;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.output(y, rays.n_samples);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(128); }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    SumBefore sum{span.taint};
    ProductBefore product{1 + span.taint};
    for (Index first = span.begin; first < span.end; first += arch::kLanes) {
      const Index i = first + arch::lane();
      const float value = i < span.end ? load(x, i) : 0;
      const float before = is_product ? product.next(value) : sum.next(value);
      const float through = is_product ? before * value : before + value;
      if (i < span.end) y[i] = is_inclusive ? through : before;
    }
  }
};

struct ScanBackward : PerSubGroup<ScanBackward>, ScanInputs {
  const float* y;  // of a product
  Matrix dy, dx;

  template <class Arguments>
  void describe(Arguments& a) {
    describe_inputs(a);
    a.optional("y", y, rays.n_samples);
    a.input("dy", dy, rays.n_samples);
    int wanted;
    a.scalar("wanted", wanted);
    a.require(y || !is_product, "y is missing");
    dx.dtype = x.dtype;
    a.output(dx, rays.n_samples);
  }
  Index n_items() const { return rays.n_rays; }
  Index item_cost() const { return rays.ray_cost(128); }

  TDNN_DEVICE float product_before(Index i, Span span) const {
    return !is_product || i == span.begin ? 1 : y[i - is_inclusive];
  }

  TDNN_DEVICE void compute(Index ray) const {
    const Span span = rays.span(ray);
    ChainBefore behind{span.taint};
    for (Index last = span.end - 1; last >= span.begin; last -= arch::kLanes) {
      const Index i = last - arch::lane();
      const bool is_valid = i >= span.begin;
      const float factor = is_valid && is_product ? load(x, i) : 1;
      const float own = is_valid ? load(dy, i) : 0;
      const float later = behind.next(factor, is_inclusive ? own * factor : own);
      if (is_valid) store(dx, i, 0, product_before(i, span) * (is_inclusive ? own + later : later));
    }
  }
};

}  // namespace tdnn::kernels
