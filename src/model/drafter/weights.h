#pragma once

#include <vector>

#include "model/drafter/config.h"
#include "model/weight_table.h"

namespace draftsmith {

// Both tensors are empty in an architecture without convolutions.
struct DrafterConvolution {
  Tensor projection;  // [side · tap · group, hidden]
  Tensor base;        // F32 [side · tap, hidden]
};
struct DrafterLayer {
  Tensor q;
  Tensor kv;  // [k | v, hidden]
  Tensor o;
  Tensor gate_up;
  Tensor down;
  Tensor attention_norm;
  Tensor q_norm;
  Tensor k_norm;
  Tensor mlp_norm;
  DrafterConvolution attention_conv;
  DrafterConvolution mlp_conv;
};

// Holds named views of two flat vectors: one of matrices, and one of norm weights and other small tensors. The master
// weights, the working weights and the gradients all have this layout, so the optimiser can treat each vector as a
// whole.
struct DrafterWeights {
  struct Sizes {
    int64_t matrices = 0;
    int64_t norms = 0;

    int64_t total() const { return matrices + norms; }
  };

  Tensor matrices;
  Tensor norms;
  Tensor fc;
  Tensor context_norm;
  Tensor final_norm;
  std::vector<DrafterLayer> layers;
  HeadWeights head;
  WeightTable table;

  // Sets any convolutions to the identity. Call this after the weights have been randomised.
  void start_convolutions(Device& device) const;

  static Sizes sizes(const DrafterConfig& config);
  // Returns the tensors' names and shapes, with no memory behind them.
  static WeightTable stored(const DrafterConfig& config);
  static DrafterWeights view(const DrafterConfig& config, const Tensor& matrices, const Tensor& norms);
  // Returns views of one F32 vector that holds the matrices and then the norm weights.
  static DrafterWeights view(const DrafterConfig& config, const Tensor& all);
};

}  // namespace draftsmith
