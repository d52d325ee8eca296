#pragma once

#include <vector>

#include "model/forward_pass.h"
#include "model/layers/weight_builder.h"
#include "model/rope.h"

namespace draftsmith {

// Holds a sublayer's inputs, other than the residual stream.
struct LayerContext {
  struct RopeTable {
    const Rope* rope;
    Tensor table;
  };

  Device& device;
  const ForwardPass& pass;
  float epsilon;         // for every RMSNorm
  float residual_scale;  // multiplies what each sublayer adds to the residual stream
  // There is one table for each of the model's RoPEs, which all its layers share.
  std::vector<RopeTable> rope_tables;
  Tensor router_logits;           // optional: see Target::impose_routing()
  KvCache::Layer cache;           // this layer's; empty in a packed pass
  bool fills_cache_only = false;  // Attention then stops once it has written the rows' keys and values.

  Tensor rope_table(const Rope& rope) const;
  // Returns the projections of RMSNorm(x), in the arena. They may have deferred scales.
  Tensor norm_and_project(const Tensor& x, const Tensor& norm, const FusedProjection& projection,
                          const Tensor& bias = {}) const;
  // Allocates the activations that `weight` will multiply, in the type that its format reads.
  Tensor alloc_input(const ops::Weight& weight) const;
  // Returns `input` in that type, quantising it into the arena if need be.
  Tensor as_input(const Tensor& input, const ops::Weight& weight) const;
  // Returns input · weightᵀ, in the arena.
  Tensor project(DType dtype, const Tensor& input, const ops::Weight& weight) const;
  // x += residual_scale · input · weightᵀ + bias
  void add_projection(const Tensor& x, const Tensor& input, const ops::Weight& weight, const Tensor& bias = {}) const;
};

// A sublayer is half of a decoder layer: a mixer, such as attention, or an MLP. It holds its weights and input norm.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // Adds the sublayer's output to the residual stream x. The caller frees what it takes from the arena.
  virtual void forward(const Tensor& x, const LayerContext& context) const = 0;
};

}  // namespace draftsmith
