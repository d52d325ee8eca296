#include "data/session_index.h"
#include <algorithm>
#include <map>
#include <numeric>
#include "data/prefix_tree.h"

namespace draftsmith {
namespace {

// Returns the sessions that have several samples, by their first sample in the data.
std::map<int64_t, SampleIndices> group_by_conversation(std::span<const SampleView> samples) {
  SampleIndices order(samples.size());
  std::iota(order.begin(), order.end(), 0);
  const auto conversation_of = [&](int64_t index) { return samples[index].conversation; };
  const auto tokens_of = [&](int64_t index) { return samples[index].tokens; };
  std::ranges::stable_sort(order, {}, conversation_of);
  std::map<int64_t, SampleIndices> sessions;
  for (std::span<int64_t> left = order; !left.empty();) {
    const std::span<int64_t> same = std::ranges::equal_range(left, conversation_of(left.front()), {}, conversation_of);
    left = left.subspan(same.size());
    if (same.size() == 1) continue;
    std::ranges::stable_sort(same, sorts_before, tokens_of);
    std::vector<SampleIndices> copies;
    for (size_t at = 0, copy = 0; at < same.size(); ++at) {
      copy = at > 0 && std::ranges::equal(tokens_of(same[at - 1]), tokens_of(same[at])) ? copy + 1 : 0;
      if (copy == copies.size()) copies.emplace_back();
      copies[copy].push_back(same[at]);
    }
    for (const SampleIndices& session : copies) {
      if (session.size() > 1) sessions.emplace(std::ranges::min(session), session);
    }
  }
  return sessions;
}

}  // namespace

SessionIndex::SessionIndex(std::span<const SampleView> samples, bool groups, int64_t max_tokens)
    : shared_(samples.size()) {
  std::map<int64_t, SampleIndices> sessions;
  if (groups) sessions = group_by_conversation(samples);
  std::vector<bool> is_taken(samples.size());
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    if (const auto session = sessions.find(index); session != sessions.end()) {
      add(samples, session->second, max_tokens);
      for (const int64_t taken : session->second) is_taken[taken] = true;
    } else if (!is_taken[index]) {
      add(samples, {&index, 1}, max_tokens);
    }
  }
}

void SessionIndex::add(std::span<const SampleView> samples, std::span<const int64_t> session, int64_t max_tokens) {
  for (size_t at = 0; at < session.size(); ++at) {
    const Tokens tokens = samples[session[at]].tokens;
    int32_t& shared = shared_[session[at]];
    if (at > 0) shared = shared_length(samples[session[at - 1]].tokens, tokens);
    if (at == 0 || tokens_.back() + std::ssize(tokens) - shared > max_tokens) {
      shared = 0;
      tokens_.push_back(0);
      starts_.push_back(starts_.back());
    }
    tokens_.back() += std::ssize(tokens) - shared;
    order_.push_back(session[at]);
    ++starts_.back();
  }
}

}  // namespace draftsmith
