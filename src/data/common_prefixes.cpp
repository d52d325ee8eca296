#include "data/common_prefixes.h"
#include <algorithm>

namespace draftsmith {
namespace {

// A prefix that so many documents do not show twice is too rare to be kept.
constexpr size_t kMaxDocumentsExamined = 2048;
// For Qwen3.6-27B, the recurrent states take 150 MB, and a token's keys, values and features 0.11 MB.
constexpr int64_t kTokensPerState = 1024;
constexpr double kMinShareSaved = 0.005;

// A prefix is shared by a range of the sorted documents.
struct Prefix {
  size_t first = 0;
  size_t end = 0;
  int32_t length = 0;
};

// Returns the prefix at each branch point, by the stack algorithm for LCP intervals (Abouelhoda et al., 2004,
// doi:10.1016/S1570-8667(03)00065-0).
std::vector<Prefix> shared_prefixes(std::span<const Tokens> sorted) {
  std::vector<Prefix> prefixes;
  std::vector<Prefix> open{{}};
  for (size_t next = 1; next <= sorted.size(); ++next) {
    const int32_t length = next < sorted.size() ? shared_length(sorted[next - 1], sorted[next]) : 0;
    size_t first = next - 1;
    for (; open.back().length > length; open.pop_back()) {
      first = open.back().first;
      if (open.back().length >= PrefixTree::kMinShared) prefixes.push_back({first, next, open.back().length});
    }
    if (open.back().length < length) open.push_back({.first = first, .length = length});
  }
  return prefixes;
}

// Returns the further tokens that caching the prefix would save, given how much of each document is cached already.
int64_t tokens_saved(const Prefix& prefix, std::span<const int32_t> cached) {
  int64_t sum = 0;
  int32_t most = 0;
  for (const int32_t length : cached.subspan(prefix.first, prefix.end - prefix.first)) {
    const int32_t more = prefix.length - length >= PrefixTree::kMinShared ? prefix.length - length : 0;
    sum += more;
    most = std::max(most, more);
  }
  return sum - most;
}

}  // namespace

std::shared_ptr<const PrefixTree> find_common_prefixes(std::span<const Tokens> documents, int64_t max_tokens) {
  std::vector<Tokens> sorted(std::min(documents.size(), kMaxDocumentsExamined));
  double total = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    sorted[i] = documents[i * documents.size() / sorted.size()];
    total += static_cast<double>(sorted[i].size());
  }
  std::ranges::sort(sorted, sorts_before);
  std::vector<Prefix> candidates = shared_prefixes(sorted);
  std::vector<int32_t> cached(sorted.size());
  std::vector<Tokens> chosen;
  std::shared_ptr<const PrefixTree> tree;
  for (int64_t room = max_tokens; !candidates.empty() && room > kTokensPerState;) {
    const auto place =
        std::ranges::max_element(candidates, {}, [&](const Prefix& prefix) { return tokens_saved(prefix, cached); });
    const Prefix best = *place;
    candidates.erase(place);
    if (static_cast<double>(tokens_saved(best, cached)) < kMinShareSaved * total) break;

    // A prefix that is too long for the room is cached as far as it fits.
    const int32_t known = tree ? tree->end_of(tree->match(sorted[best.first]).segment) : 0;
    const auto length = static_cast<int32_t>(std::min<int64_t>(best.length, known + room - kTokensPerState));
    chosen.push_back(sorted[best.first].first(length));
    std::vector<int32_t> ends;
    auto larger = std::make_shared<const PrefixTree>(PrefixTree::merge(chosen, nullptr, ends));
    room = max_tokens - std::ssize(larger->tokens) - kTokensPerState * std::ssize(larger->segments);
    if (room < 0) break;
    tree = std::move(larger);
    for (size_t index = best.first; index < best.end; ++index) cached[index] = std::max(cached[index], length);
  }
  return tree;
}

}  // namespace draftsmith
