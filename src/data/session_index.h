#pragma once

#include <span>
#include <vector>
#include "data/sample.h"

namespace draftsmith {

using SampleIndices = std::vector<int64_t>;

// Groups samples into sessions, which steps take whole. A session is the samples of one conversation. A row that
// occurs twice gives two sessions, so that its copies fall in different steps.
class SessionIndex {
 public:
  // Unless `groups` is set, every sample is a session. One of more than `max_tokens` is split between its samples.
  SessionIndex(std::span<const SampleView> samples, bool groups, int64_t max_tokens = INT64_MAX);

  // Sessions are numbered in the order of the data.
  int64_t size() const { return std::ssize(tokens_); }
  bool groups_any() const { return tokens_.size() < order_.size(); }
  // The samples are sorted by their tokens.
  std::span<const int64_t> samples_of(int64_t session) const {
    return std::span(order_).subspan(starts_[session], starts_[session + 1] - starts_[session]);
  }
  // Returns each session's tokens, with the prefixes that its samples share counted once.
  std::span<const int64_t> tokens() const { return tokens_; }
  // Returns how many tokens a sample shares with the one before it in its session.
  int32_t shared_tokens(int64_t sample) const { return shared_[sample]; }

 private:
  void add(std::span<const SampleView> samples, std::span<const int64_t> session, int64_t max_tokens);

  SampleIndices order_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> tokens_;
  std::vector<int32_t> shared_;
};

}  // namespace draftsmith
