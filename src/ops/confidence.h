#pragma once

#include <cmath>
#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// Computes the binary cross-entropy of DSpark's confidence c = σ(w · [state | embedded] + b), and adds its gradients to
// those given. The label of c is the overlap Σ min(p, q) or, without that, whether the prediction was right.
struct ConfidenceLoss {
  static constexpr std::string_view kName = "confidence_loss";
  static constexpr int64_t kBiasWidth = 8;  // The bias is padded with zeros, so that later tensors stay aligned.
  Tensor states;
  Tensor embedded;     // optional, [rows, rank]
  Tensor parameters;   // F32 [1, the columns of both + kBiasWidth]: w, and then b
  Tensor overlaps;     // optional, F32 [1, rows]
  Tensor predictions;  // I32 [1, rows]
  Tensor labels;       // I32 [1, rows]
  Tensor weights;      // F32 [1, rows]
  Tensor losses;       // F32 [1, rows], not weighted
  Tensor d_logits;     // F32 [1, rows], scratch
  Tensor d_states;
  Tensor d_embedded;  // F32
  Tensor d_parameters;

  int64_t bias_index() const { return states.cols + embedded.cols; }

  void check() const {
    DS_CHECK(d_states.is_like(states) && parameters.is(DType::kF32, 1, bias_index() + kBiasWidth));
    DS_CHECK(!embedded || (embedded.is(states.dtype, states.rows, d_embedded.cols) && d_embedded.dtype == DType::kF32));
    DS_CHECK(weights.is(DType::kF32, 1, states.rows) && losses.is_like(weights) && d_logits.is_like(weights));
    DS_CHECK(labels.is(DType::kI32, 1, states.rows) && predictions.is_like(labels) && d_parameters.is_like(parameters));
    DS_CHECK(!overlaps || overlaps.is_like(weights));
  }

  // Both back ends call these two.
  static constexpr float loss(float logit, float label) {
    return (logit > 0 ? logit : 0) - logit * label + std::log1p(std::exp(logit > 0 ? -logit : logit));
  }
  static constexpr float gradient(float logit, float label) { return 1 / (1 + std::exp(-logit)) - label; }
};

}  // namespace draftsmith::ops
