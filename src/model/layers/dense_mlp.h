#pragma once

#include <memory>

#include "model/layers/sublayer.h"
#include "ops/swiglu.h"

namespace draftsmith {

// Describes a gated MLP (Shazeer, 2020, arXiv:2002.05202).
struct DenseMlpSpec {
  int64_t intermediate = 0;
  ops::Glu glu = ops::Glu::kSwiGlu;
  std::string module = "mlp";
  std::string input_norm = "post_attention_layernorm";

  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  std::vector<int64_t> matmul_sides() const { return {intermediate}; }
  static int64_t idle_weights(int64_t /*hidden*/) { return 0; }
};

class DenseMlpSublayer final : public Sublayer {
 public:
  DenseMlpSublayer(const DenseMlpSpec& spec, WeightBuilder& weights);

  void forward(const Tensor& x, const LayerContext& context) const override;
  // Returns the output in the arena, and leaves x as it is.
  Tensor output(const Tensor& x, const LayerContext& context) const;

 private:
  Tensor activations(const Tensor& x, const LayerContext& context) const;
  bool can_fuse_glu(const Device& device, int64_t rows) const;
  Tensor fused_activations(const Tensor& x, const LayerContext& context) const;

  ops::Glu glu_;
  Tensor input_norm_;
  FusedProjection gate_up_;
  ops::Weight down_;
};

}  // namespace draftsmith
