#pragma once

#include <map>
#include <vector>

#include "model/drafter/convolution.h"
#include "model/forward_pass.h"

namespace draftsmith {

// Runs the drafter's forward pass, for training and for decoding alike. Its results are in the caller's scope of the
// arena. In the shapes below, N is the number of context rows, Q the number of block rows and H the hidden size.
class DrafterForward {
 public:
  // Says what the blocks attend to. Training gives the context itself, and decoding gives a pass whose KV cache holds
  // the context's keys and values.
  struct Keys {
    Tensor context;                     // [N, H], from fuse(); may be a shared_operand()
    const ForwardPass* pass = nullptr;  // of kind kDecode
    Tensor rope_table;                  // for the rows of `context`, and then those of the blocks
    std::map<DrafterLayerType, Tensor> spans;
    int64_t block_size = 0;
  };
  struct Context {
    Tensor fused;       // [N, H]
    Tensor normalised;  // [N, H]
  };
  // Holds one layer's activations for the backward pass.
  struct Activations {
    Tensor input;            // [Q, H]
    Tensor attention_input;  // [Q, H], normalised
    Tensor q_projected;      // before its norm and RoPE
    Tensor kv_projected;     // [N + Q, k | v], before k's norm and RoPE
    ops::Attention attention;
    Tensor middle;     // [Q, H], after attention
    Tensor mlp_input;  // [Q, H], normalised
    Tensor gate_up;    // may have deferred scales
    Convolutions around_attention;
    Convolutions around_mlp;
  };
  struct Mode {
    bool save_activations = false;  // If not, the pass works in place and frees each layer's memory.
    bool fp8 = false;               // for the projections
  };

  DrafterForward(Device& device, const DrafterConfig& config, const DrafterWeights& weights, Mode mode)
      : device_(device), config_(config), weights_(weights), mode_(mode) {}

  Tensor rope_table(const Tensor& positions) const;
  // Projects the target's features, [N, taps · H], to the context that every layer attends to.
  Context fuse(const Tensor& features);
  // Writes every layer's keys and values for the context to the pass's KV cache.
  void cache_context(const Tensor& context, const ForwardPass& pass);
  // Runs all layers on the blocks' embeddings, [Q, H], and returns the residual stream.
  Tensor run_layers(Tensor x, const Keys& keys);
  Tensor final_norm(const Tensor& x) { return norm(x, weights_.final_norm); }

  // Returns the saved activations of each layer. The list is empty unless the mode saves activations.
  const std::vector<Activations>& saved() const { return saved_; }
  // Runs a matmul of any form in the mode's precision.
  void matmul(const ops::Matmul& op);
  // Returns x, or its transpose, as several matmuls can share it. Outside FP8 that is x itself.
  Tensor shared_operand(const Tensor& x, bool transposed = false);
  // Allocates a matmul's output for an operation that can read deferred scales.
  Tensor alloc_deferring_scales(int64_t rows, int64_t cols);
  // Returns room for an FP8 operand, or no tensor if the matmuls are not in FP8.
  Tensor alloc_if_fp8(int64_t rows, int64_t cols);

 private:
  Tensor alloc(int64_t rows, int64_t cols) { return device_.arena().alloc(weights_.fc.dtype, rows, cols); }
  // Returns the output for an update of x: a new tensor if activations are saved, and otherwise x itself.
  Tensor output_for(const Tensor& x) { return mode_.save_activations ? device_.arena().alloc_like(x) : x; }
  Tensor norm(const Tensor& x, const Tensor& weight);
  Tensor linear(const Tensor& x, const Tensor& weight);
  Tensor norm_and_rotate(const Tensor& x, const Tensor& weight, const Tensor& table);
  Tensor attention(size_t layer, const Keys& keys, Activations& activations);
  Tensor mlp(size_t layer, int64_t block_size, Activations& activations);

  Device& device_;
  const DrafterConfig& config_;
  const DrafterWeights& weights_;
  Mode mode_;
  std::vector<Activations> saved_;
};

}  // namespace draftsmith
