#include "data/held_out.h"

#include <algorithm>
#include <format>

#include "core/error.h"
#include "core/random.h"

namespace draftsmith {

Split split_held_out(std::vector<SampleView> samples, std::optional<int64_t> conversations, uint64_t seed) {
  std::erase_if(samples, [](const SampleView& sample) { return sample.possible_anchors == 0; });
  if (samples.empty()) {
    throw UserError("--data", "no answer has two supervised tokens in a row, so there is nothing to draft",
                    "use conversations with longer assistant turns, or raise --max-length");
  }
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
  Split split;
  for (const SampleView& sample : samples)
    (rank(sample) < ranks[count] ? split.held_out : split.train).push_back(sample);
  return split;
}

}  // namespace draftsmith
