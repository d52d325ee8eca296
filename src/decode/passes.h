#pragma once

#include <span>
#include <vector>

#include "decode/cache_pool.h"
#include "decode/token_counts.h"
#include "model/proposer.h"
#include "model/target/target.h"
#include "ops/sample.h"

namespace draftsmith {

struct Sequence {
  std::vector<int32_t> tokens;  // After the prefill, the KV cache holds all but the last token.
  uint64_t key = 0;
  CachedSequence cached;
  PrefillPlan prefill;
  TokenCounts counts;  // kept only if there are penalties
};

// Owns the KV cache, and runs prefills and decode steps on the device.
class DecodingPasses {
 public:
  // Cache memory is divided between recurrent states and KV pages as if every sequence had this length.
  static constexpr int64_t kUsualLength = 2048;

  struct Limits {
    int64_t batch = 1;
    int64_t length = 0;
    int64_t pages = INT64_MAX;
    int32_t draft_tokens = INT32_MAX;
    int64_t spare_slots = 0;  // for cached prefixes, as far as memory is left
    int64_t usual_length = kUsualLength;
    int64_t verified_rows = INT32_MAX;  // in a step that has draft tokens
  };
  struct Step {
    std::vector<int32_t> given;  // by row: each sequence's last token, then its draft tokens
    std::vector<int32_t> next;   // by row: the token that the target samples next
  };
  using Sequences = std::span<const Sequence* const>;

  // Allocates the arena and the KV cache. In a dry run it allocates only the minimum, which is for one sequence.
  // With `samples_drafts` and a temperature, drafts are sampled and then verified by rejection sampling.
  DecodingPasses(Device& device, Target& target, Proposer* proposer, ops::Sampling sampling, const Limits& limits,
                 bool samples_drafts = false);

  const KvCache& cache() const { return cache_; }
  int64_t batch() const { return batch_; }
  int64_t max_prefill_rows() const { return max_prefill_rows_; }
  // Returns the most draft tokens that a step of this many sequences has room for.
  int32_t max_draft_tokens(int64_t sequences) const;
  // Returns the pages that a sequence of `tokens` tokens needs for its next decode step.
  int64_t pages_for(int64_t tokens) const { return ceil_div(tokens + rows_per_step_, ops::kPageRows); }

  Step decode_step(Sequences sequences, int32_t draft_tokens);
  // Prefills `prompts` and takes a step of `running`, which may be empty, in one forward pass. Returns each prompt's
  // next token, and the step.
  std::pair<std::vector<int32_t>, Step> prefill_and_decode(Sequences prompts, Sequences running, int32_t draft_tokens);

 private:
  KvCache allocate_in(int64_t slots, int64_t pages, Arena& memory) const;
  int64_t cache_bytes(int64_t slots, int64_t pages) const;
  void run_largest_passes(int64_t batch, int64_t length);
  int64_t bytes_available() const;
  KvCache::Size fit_cache(const Limits& limits) const;
  ForwardPass decode_pass(Sequences sequences, int32_t draft_tokens) const;
  struct TargetOutput {
    Tensor x;         // the residual stream
    Tensor features;  // only if there is a proposer
  };
  TargetOutput run_target(const ForwardPass& pass, const std::vector<int32_t>& tokens);
  // Samples the next token for each row of the residual stream, into `sampled_` from `first` on. `given` holds each
  // row's token, in a decode step.
  void sample(const Tensor& x, int64_t first, Sequences sequences, std::span<const int32_t> given = {},
              const Drafts& drafts = {});
  // Adds the pass's features to the proposer's KV cache, and returns the first `count` sampled tokens.
  std::vector<int32_t> add_context_and_read_samples(const ForwardPass& pass, const std::vector<int32_t>& tokens,
                                                    const Tensor& features, int64_t count);
  void penalise(const Tensor& logits, Sequences sequences, std::span<const int32_t> given);
  // Sampled drafts keep their logits in the caller's scope of the arena.
  Drafts draft(Sequences sequences, int32_t count);

  Device& device_;
  Target& target_;
  Proposer* proposer_;
  ops::Sampling sampling_;
  float draft_temperature_;
  int32_t rows_per_step_;  // the most rows that one sequence has in a decode step
  int64_t max_verified_rows_;
  int64_t length_;
  int64_t batch_ = 0;
  int64_t max_prefill_rows_ = 0;
  Memory memory_;
  KvCache cache_;
  Memory sampled_memory_;
  Tensor sampled_;  // I32, in the host's memory
};

}  // namespace draftsmith
