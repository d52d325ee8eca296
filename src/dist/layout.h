#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

namespace draftsmith {

// Which ranks do what. The first `drafters` train the drafter. Any others run the target for them.
struct Layout {
  int targets = 0;  // 0: each rank runs the target for itself
  int drafters = 1;

  // From a value of --layout; nothing for auto.
  static std::optional<Layout> parse(const std::string& text, int ranks);

  // Returns nothing unless the text is split:T+D.
  static std::optional<Layout> parse_split(const std::string& text);

  bool is_split() const { return targets > 0; }
  int ranks() const { return targets + drafters; }
  int ranks_with_target() const { return is_split() ? targets : drafters; }
  // Returns the fewest data shards that divide evenly among both the target ranks and the drafter ranks.
  int data_shards() const { return std::lcm(std::max(targets, 1), drafters); }
  int target_of(int64_t data_shard) const { return drafters + static_cast<int>(data_shard % targets); }
  int drafter_of(int64_t data_shard) const { return static_cast<int>(data_shard % drafters); }
  std::string name() const;
};

}  // namespace draftsmith
