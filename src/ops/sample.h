#pragma once

#include <string>
#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// The filters apply in this order. Tokens with equal logits are kept or dropped together.
struct Sampling {
  float temperature = 0;  // 0 takes the first of the largest logits
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;

  std::string to_text() const;
};

// Picks the kept token with the largest logit / temperature − log(−log(1 − fine_uniform_draw(mix(key + token)))),
// which is a draw from their softmax. So a key and the logits decide the token, whatever else is in the batch.
struct Sample {
  static constexpr std::string_view kName = "sample";
  static constexpr int32_t kNotFinite = -1;
  Tensor logits;  // [rows, vocabulary]
  Sampling sampling;
  Tensor keys;    // a 64-bit key a row, as I32 [rows, 2]; not needed at temperature 0
  Tensor tokens;  // I32 [1, rows]; kNotFinite for a row that is not

  void check() const {
    DS_CHECK(tokens.is(DType::kI32, 1, logits.rows) && sampling.top_k >= 0 && sampling.top_p > 0);
    DS_CHECK(sampling.temperature == 0 || keys.is(DType::kI32, logits.rows, 2));
  }
};

}  // namespace draftsmith::ops
