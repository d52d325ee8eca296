#pragma once

#include <string>
#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// Penalties lower the logits of tokens that have occurred, in the order of these fields and as vLLM applies them.
struct Penalties {
  // This divides a positive logit and multiplies a negative one, for tokens of the prompt too (Keskar et al., 2019,
  // arXiv:1909.05858).
  float repetition = 1;
  float frequency = 0;  // subtracted for each time that the answer has the token
  float presence = 0;   // subtracted once if the answer has the token

  bool operator==(const Penalties&) const = default;
  bool any() const { return *this != Penalties{}; }
  constexpr float apply(float logit, int32_t times_in_answer) const {
    return (logit > 0 ? logit / repetition : logit * repetition) - frequency * static_cast<float>(times_in_answer) -
           (times_in_answer > 0 ? presence : 0);
  }
  std::string to_text() const;
};

struct Penalise {
  static constexpr std::string_view kName = "penalise";
  struct Occurrence {
    int32_t row = 0;
    int32_t token = 0;
    int32_t times_in_answer = 0;
  };
  Tensor logits;
  Penalties penalties;
  Tensor occurrences;  // Occurrence as I32 [any, 3], with no pair of row and token twice

  void check() const { DS_CHECK(occurrences.is(DType::kI32, occurrences.rows, 3) && occurrences.contiguous()); }
};

// The penalties come first, and then the filters in the order of their fields. top_p is nucleus sampling (Holtzman et
// al., 2019, arXiv:1904.09751). Tokens with equal logits are kept or dropped together.
struct Sampling {
  float temperature = 0;  // 0 is greedy, with ties going to the lowest id
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;
  Penalties penalties;  // for Penalise, which runs before Sample

  std::string to_text() const;
};

// Samples by the Gumbel-max trick (Maddison et al., 2014, arXiv:1411.0030). Of the tokens that pass the filters, it
// picks the one with the largest
//   logit / temperature − log(−log(1 − fine_uniform_draw(mix(key + token)))),
// which is a draw from their softmax. So a row's key and logits decide its token, whatever else is in the batch.
struct Sample {
  static constexpr std::string_view kName = "sample";
  static constexpr int32_t kNotFinite = -1;
  Tensor logits;  // [rows, vocabulary]
  Sampling sampling;
  Tensor keys;    // one 64-bit key per row, as I32 [rows, 2]; not needed at temperature 0
  Tensor tokens;  // I32 [1, rows]; kNotFinite where a logit is NaN or infinite

  void check() const {
    DS_CHECK(tokens.is(DType::kI32, 1, logits.rows) && sampling.top_k >= 0 && sampling.top_p > 0);
    DS_CHECK(sampling.temperature == 0 || keys.is(DType::kI32, logits.rows, 2));
  }
};

// Verifies sampled drafts by rejection sampling (Chen et al., 2023, arXiv:2302.01318). Let p be a row's distribution
// under Sample, and q the softmax of its draft logits at the same temperature, without filters. The draft token x is
// kept if p(x) ≥ q(x) · fine_uniform_draw(mix(key − 1)). Otherwise the token is drawn from max(p − q, 0), with Sample's
// noise. Either way the token follows p.
struct RejectionSample {
  static constexpr std::string_view kName = "rejection_sample";
  struct Draft {
    int32_t row = 0;        // of the target's logits
    int32_t draft_row = 0;  // of draft_logits
    int32_t token = 0;
  };
  Sample sample;        // It has run already. The tokens of the drafts' rows are replaced, unless they are kNotFinite.
  Tensor drafts;        // Draft as I32 [any, 3]
  Tensor draft_logits;  // [any, vocabulary] in the type of the target's, or F32 and like draft_ids
  Tensor draft_ids;     // optional, I32 [any, candidates]: the distinct tokens to which q is confined

  void check() const {
    sample.check();
    DS_CHECK(sample.sampling.temperature > 0 && drafts.is(DType::kI32, drafts.rows, 3) && drafts.contiguous());
    DS_CHECK(draft_ids ? draft_logits.is(DType::kF32, draft_ids.rows, draft_ids.cols)
                       : draft_logits.is(sample.logits.dtype, draft_logits.rows, sample.logits.cols));
  }
};

}  // namespace draftsmith::ops
