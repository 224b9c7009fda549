// An encoding on a GPU: its parts run one after another, each on its own columns.
#pragma once

#include <vector>

#include "gpu/encoding/part.h"

namespace tdnn::gpu {

class GpuEncoding final : public Encoding {
 public:
  // A network that computes the other parts itself leaves only the grids.
  enum class Parts { all, grids, others };

  GpuEncoding(std::shared_ptr<Device> device, const EncodingSpec& spec);
  GpuEncoding(const GpuEncoding&) = delete;  // parts_ points into spec_

  std::size_t workspace_bytes(const Forward& call, int n_threads) const override;
  std::size_t workspace_bytes(const EncodingBackward& call, int n_threads) const override;
  void forward(const Forward& call, const Context& context) const override;
  void backward(const EncodingBackward& call, const Context& context) const override;
  Index n_slopes() const override { return n_slopes_; }
  void forward_with_slopes(const Forward& call, const Matrix& slopes,
                           const Context& context) const override;

  // The steps of those, for a call that has rows.
  void forward(Parts parts, const Forward& call, const Matrix& slopes,
               const Context& context) const;
  void prepare_dx(const Backward& call, const Context& context) const;
  void backward(Parts parts, const EncodingBackward& call, const Context& context) const;

  // Parts that take the inputs in turn write their own columns of dx. Otherwise all add to zeros.
  bool adds_to_dx() const { return adds_to_dx_; }

 private:
  struct PlacedPart {
    const EncodingPart& spec;
    std::unique_ptr<Part> part;
    Index first_slope;
  };

  // Calls visit(the part, its spec, its share of the call).
  template <class Visit>
  void for_each(Parts parts, const PartCall& whole, Visit visit) const;
  void write(Parts parts, const PartCall& whole, const Matrix& y) const;

  std::shared_ptr<Device> device_;
  EncodingSpec spec_;
  std::unique_ptr<Part> zeros_;  // as wide as dx
  std::vector<PlacedPart> parts_;
  bool adds_to_dx_ = false;
  Index n_slopes_ = 0;
};

}  // namespace tdnn::gpu
