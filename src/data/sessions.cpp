#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "data/sessions.h"
#include "data/token_cache.h"
#include "io/digest.h"

namespace draftsmith {
namespace {

uint64_t hash_tokens(std::span<const int32_t> tokens) { return Digest().add(tokens).value(); }

}  // namespace

void Sessions::add(const RowResult& row) {
  for (const Sample& sample : row.samples) {
    const Record record{row.is_request ? static_cast<int32_t>(requests_.size()) : kNone,
                        static_cast<int32_t>(row.answer_keys.size())};
    if (row.is_request) {
      requests_.push_back({row.answer_keys.back(), hash_tokens(sample.tokens),
                           static_cast<int32_t>(sample.tokens.size()),
                           static_cast<int32_t>(std::ranges::find(sample.loss_mask, 1) - sample.loss_mask.begin())});
    }
    std::ranges::copy(std::as_bytes(std::span(&record, 1)), std::back_inserter(unwritten_));
    std::ranges::copy(std::as_bytes(std::span(row.answer_keys)), std::back_inserter(unwritten_));
    ++samples_;
  }
  if (unwritten_.size() >= size_t{4} << 20U) flush_records();
}

void Sessions::flush_records() {
  if (!records_) records_.emplace();
  records_->append(unwritten_);
  unwritten_.clear();
}

void Sessions::for_each_sample(const std::filesystem::path& cache, const Visitor& visit) const {
  int64_t offset = 0;
  const auto read = [&](std::span<std::byte> out) {
    records_.value().read(offset, out);
    offset += std::ssize(out);
  };
  std::vector<uint64_t> keys;
  for_each_cached_sample(cache, samples_, [&](const SampleView& sample) {
    Record record{};
    read(std::as_writable_bytes(std::span(&record, 1)));
    keys.resize(record.keys);
    read(std::as_writable_bytes(std::span(keys)));
    visit(sample, record.request, keys);
  });
}

std::span<const int32_t> Sessions::requests_with(uint64_t key) const {
  return std::ranges::equal_range(by_key_, key, {}, [&](int32_t index) { return requests_[index].key; });
}

// Returns the place in by_key_ of the latest request whose tokens start the sample's prompt. Its copies follow it
// there.
std::optional<int32_t> Sessions::find_parent(const SampleView& sample, std::span<const uint64_t> earlier_keys) const {
  const int64_t prompt = std::ranges::find(sample.loss_mask, 1) - sample.loss_mask.begin();
  const auto length_of = [&](int32_t index) { return requests_[index].length; };
  const auto hash_of = [&](int32_t index) { return requests_[index].token_hash; };
  for (const uint64_t key : std::views::reverse(earlier_keys)) {
    // Many sessions may open with the same exchange, so the tokens are hashed once for each length.
    for (std::span<const int32_t> left = requests_with(key); !left.empty() && length_of(left.front()) < prompt;) {
      const int32_t length = length_of(left.front());
      const std::span<const int32_t> as_long = std::ranges::equal_range(left, length, {}, length_of);
      const auto same = std::ranges::equal_range(as_long, hash_tokens(sample.tokens.first(length)), {}, hash_of);
      if (!same.empty()) return static_cast<int32_t>(&same.front() - by_key_.data());
      left = left.subspan(as_long.size());
    }
  }
  return {};
}

// Returns whether any request is continued.
bool Sessions::link(const std::filesystem::path& cache) {
  const auto identity = [&](int32_t index) {
    return std::tuple(requests_[index].key, requests_[index].length, requests_[index].token_hash);
  };
  by_key_.resize(requests_.size());
  std::iota(by_key_.begin(), by_key_.end(), 0);
  std::ranges::stable_sort(by_key_, {}, identity);

  bool is_any_continued = false;
  std::vector<std::pair<int32_t, int32_t>> links;  // the place of a parent in by_key_, and its child
  for_each_sample(cache, [&](const SampleView& sample, int32_t request, std::span<const uint64_t> keys) {
    const std::span earlier_keys = keys.first(keys.size() - (request != kNone ? 1 : 0));
    for (const uint64_t key : earlier_keys) {
      if (const auto same = requests_with(key); !same.empty())
        is_any_continued = requests_[same.front()].is_continued = true;
    }
    if (request == kNone) return;
    if (const std::optional<int32_t> parent = find_parent(sample, earlier_keys)) links.emplace_back(*parent, request);
  });

  // Each copy of a request goes into one of its continuations. Their content picks which, so the rows' order does not.
  std::ranges::stable_sort(links, {},
                           [&](const auto& link) { return std::pair(link.first, requests_[link.second].token_hash); });
  for (size_t next = 0; const auto& [first_copy, child] : links) {
    next = std::max<size_t>(next, first_copy);
    if (next == by_key_.size() || identity(by_key_[next]) != identity(by_key_[first_copy])) continue;
    requests_[child].parent = by_key_[next];
    requests_[by_key_[next++]].is_merged = true;
  }
  return is_any_continued;
}

void Sessions::merge(const std::filesystem::path& cache, DataSummary& summary) {
  if (requests_.empty()) return;
  flush_records();
  if (!link(cache)) return;

  TokenCacheWriter writer(cache);
  summary.lengths.clear();
  for_each_sample(cache, [&](const SampleView& view, int32_t request, std::span<const uint64_t> keys) {
    if (request != kNone && requests_[request].is_merged) {
      ++summary.remarks["were merged into a later request that continues them"];
      return;
    }
    Sample sample{
        {view.tokens.begin(), view.tokens.end()}, {view.loss_mask.begin(), view.loss_mask.end()}, view.conversation};
    for (int32_t parent = request == kNone ? kNone : requests_[request].parent; parent != kNone;
         parent = requests_[parent].parent)
      std::fill(&sample.loss_mask[requests_[parent].reply_start], &sample.loss_mask[requests_[parent].length], 1);
    // A session takes the key of its first logged request, which all its other requests start with.
    const auto first_request = std::ranges::find_if(keys, [&](uint64_t key) {
      const auto same = requests_with(key);
      return !same.empty() && requests_[same.front()].is_continued;
    });
    if (first_request != keys.end()) sample.conversation = *first_request;
    ++summary.lengths[std::ssize(sample.tokens)];
    writer.add(sample, view.file, view.line);
  });
  writer.commit(summary);
}

}  // namespace draftsmith
