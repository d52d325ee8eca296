#include "data/packing.h"

#include <algorithm>
#include <functional>

namespace draftsmith {

std::vector<SampleIndices> pack_in_order(std::span<const Sample> samples, SampleIndices order, int64_t capacity) {
  constexpr int64_t kLookAhead = 256;
  std::vector<SampleIndices> groups;
  for (auto next = order.begin(); next != order.end();) {
    SampleIndices& group = groups.emplace_back();
    int64_t room = capacity;
    for (auto candidate = next; candidate != order.end() && candidate - next < kLookAhead; ++candidate) {
      const int64_t length = std::ssize(samples[*candidate].tokens);
      if (length > room && !group.empty()) continue;
      room -= length;
      group.push_back(*candidate);
      std::rotate(next, candidate, candidate + 1);
      ++next;
    }
  }
  return groups;
}

std::vector<SampleIndices> pack_tightly(std::span<const Sample> samples, SampleIndices chosen, int64_t capacity) {
  const auto length = [&](int64_t index) { return std::ssize(samples[index].tokens); };
  std::ranges::stable_sort(chosen, std::greater(), length);
  std::vector<SampleIndices> groups;
  std::vector<int64_t> rooms;
  for (const int64_t index : chosen) {
    const auto group = std::ranges::find_if(rooms, [&](int64_t room) { return room >= length(index); }) - rooms.begin();
    if (group == std::ssize(groups)) {
      groups.emplace_back();
      rooms.push_back(capacity);
    }
    groups[group].push_back(index);
    rooms[group] -= length(index);
  }
  return groups;
}

}  // namespace draftsmith
