#include "data/held_out.h"
#include <algorithm>
#include <format>
#include <map>
#include <set>
#include "core/error.h"
#include "core/random.h"

namespace draftsmith {
namespace {

void drop_samples_without_anchors(std::vector<SampleView>& samples) {
  std::erase_if(samples, [](const SampleView& sample) { return sample.possible_anchors == 0; });
  if (samples.empty()) {
    throw UserError("--data", "no answer has two supervised tokens in a row, so there is nothing to draft",
                    "use conversations with longer assistant turns, or raise --max-length");
  }
}

// `ranks` holds each source's conversations, by their random rank.
std::set<uint64_t> take_in_turn(std::map<int32_t, std::set<uint64_t>> ranks, int64_t count) {
  std::set<uint64_t> taken;
  for (size_t turn = 0, before = SIZE_MAX; taken.size() != before; ++turn) {
    before = taken.size();
    for (auto& [source, left] : ranks) {
      if (std::ssize(taken) < count && left.size() > turn + 1) taken.insert(left.extract(left.begin()).value());
    }
  }
  return taken;
}

}  // namespace

Split split_held_out(std::vector<SampleView> samples, std::optional<int64_t> conversations, uint64_t seed,
                     bool from_each_source) {
  drop_samples_without_anchors(samples);
  const auto rank = [seed](const SampleView& sample) {
    return random_key(seed, RandomStream::kHeldOut, sample.conversation);
  };
  std::vector<uint64_t> ranks(samples.size());
  std::ranges::transform(samples, ranks.begin(), rank);
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());

  const int64_t count = conversations.value_or(std::min<int64_t>(64, std::ssize(ranks) / 32));
  if (count >= std::ssize(ranks)) {
    throw UserError(
        "--held-out",
        std::format("holding out {} of {} distinct conversations leaves none to train on", count, ranks.size()),
        "hold out fewer, or add data");
  }
  std::set<uint64_t> held(ranks.begin(), ranks.begin() + count);
  if (from_each_source && count > 0) {
    std::map<int32_t, std::set<uint64_t>> by_source;
    for (const SampleView& sample : samples) by_source[sample.source].insert(rank(sample));
    const int64_t wanted = conversations.value_or(std::max(count, std::ssize(by_source)));
    held = take_in_turn(std::move(by_source), wanted);
  }
  Split split;
  for (const SampleView& sample : samples)
    (held.contains(rank(sample)) ? split.held_out : split.train).push_back(sample);
  return split;
}

Split split_at_source(std::vector<SampleView> samples, int32_t first_held_out) {
  drop_samples_without_anchors(samples);
  std::set<uint64_t> held;
  for (const SampleView& sample : samples) {
    if (sample.source >= first_held_out) held.insert(sample.conversation);
  }
  if (held.empty())
    throw UserError("--validation", "has no answer to validate on",
                    "see `draftsmith prepare` for why its rows are skipped");
  Split split;
  for (const SampleView& sample : samples) {
    if (sample.source >= first_held_out) {
      split.held_out.push_back(sample);
    } else if (held.contains(sample.conversation)) {
      ++split.left_out;
    } else {
      split.train.push_back(sample);
    }
  }
  if (split.train.empty())
    throw UserError("--data", "has no conversation to train on that --validation does not hold too",
                    "validate on other conversations, or leave out --validation");
  return split;
}

}  // namespace draftsmith
