#pragma once

#include <functional>
#include <memory>
#include <span>

#include "model/drafts.h"
#include "model/embedding_and_head.h"
#include "model/feature_spec.h"
#include "model/forward_pass.h"

namespace draftsmith {

// Proposes the draft tokens of speculative decoding. This is all that the decoding loop knows of a drafter.
class Proposer {
 public:
  struct Sequence {
    const CachedSequence* cached;
    int32_t anchor;    // its last token, which the target has chosen but not yet run
    uint64_t key = 0;  // the random key for sampled drafts
  };
  struct Context {
    const ForwardPass& pass;
    const std::vector<int32_t>& tokens;  // by row
    Tensor features;
    const EmbeddingAndHead& target;
  };
  struct Request {
    const KvCache& cache;
    std::span<const Sequence> sequences;
    int32_t count;
    float temperature;  // 0 drafts greedily
    const EmbeddingAndHead& target;
  };

  virtual ~Proposer() = default;

  // Returns the target's hidden states that add_context() takes.
  virtual FeatureSpec features() const = 0;
  // Returns the width of each table in KvCache::proposer, which has a row for every token.
  virtual std::vector<int64_t> cache_widths() const = 0;
  virtual int32_t max_draft_tokens() const = 0;

  // Receives the rows that the target has just run. A later call overwrites the rows of tokens that were rejected.
  virtual void add_context(const Context& context) = 0;
  // Drafts `count` tokens for each sequence. It allocates from the caller's scope of the arena.
  virtual Drafts propose(const Request& request) = 0;
};

// Allocates a proposer without filling its weights, so that its memory can be planned.
using MakeProposer = std::function<std::unique_ptr<Proposer>(Device& device, DType activations)>;

}  // namespace draftsmith
