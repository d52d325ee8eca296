#pragma once

#include <functional>
#include <span>

#include "model/drafter/blocks.h"
#include "model/drafter/forward.h"
#include "model/drafter/parameters.h"

namespace draftsmith {

// Runs one forward pass over the blocks at some of a batch's anchors, and optionally its backward pass. Saved
// activations are in the caller's scope of the arena. In the shapes below, N is the number of context rows, L the
// number of labelled block rows and H the hidden size.
class DrafterPass {
 public:
  DrafterPass(const DrafterParameters& parameters, const Batch& batch, std::span<const int32_t> anchors,
              bool fp8 = false);

  const Blocks& blocks() const { return blocks_; }

  // Takes the features [N, taps · H], and returns the final normalised states [L, H] for the LM head.
  Tensor forward(const Tensor& features, const EmbeddingAndHead& target);
  // Runs the backward pass, which overwrites d_states. Matrix gradients are accumulated if `accumulate` is set, and are
  // otherwise overwritten. Norm gradients are always accumulated. `finished` is called with a matrix's gradient once
  // the work for that matrix and all later ones has been queued.
  void backward(const Tensor& d_states, const DrafterWeights& gradients, bool accumulate,
                const std::function<void(const Tensor&)>& finished);

 private:
  Tensor alloc(int64_t rows, int64_t cols) { return device_.arena().alloc(weights_.fc.dtype, rows, cols); }
  void weight_gradient(const Tensor& d_out, const Tensor& x, const Tensor& d_weight, bool accumulate);
  void input_gradient(const Tensor& d_out, const Tensor& weight, const Tensor& d_x, bool accumulate = false);
  void norm_backward(const Tensor& x, const Tensor& weight, const Tensor& d_out, const Tensor& d_weight,
                     const Tensor& d_residual = {});
  void backward_mlp(size_t layer, const DrafterLayer& gradients, bool accumulate, const Tensor& d_x);
  void backward_attention(size_t layer, const DrafterLayer& gradients, bool accumulate, const Tensor& d_x,
                          const Tensor& shared_context, const Tensor& d_context);

  Device& device_;
  const DrafterConfig& config_;
  const DrafterWeights& weights_;
  DrafterForward forward_;
  Blocks blocks_;
  Tensor labelled_rows_;
  Tensor label_of_row_;
  DrafterForward::Keys keys_;
  Tensor features_;
  Tensor fused_;            // [N, H], before the context's norm
  Tensor context_;          // [N, H], after it
  Tensor labelled_output_;  // [L, H], before the final norm
};

}  // namespace draftsmith
