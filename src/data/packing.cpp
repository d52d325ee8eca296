#include "data/packing.h"

#include <algorithm>
#include <map>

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

std::vector<DealtGroup> deal(std::span<const Sample> samples, SampleIndices chosen, int64_t capacity, int64_t lanes,
                             const std::function<int64_t(int64_t index)>& cost) {
  std::ranges::stable_sort(chosen, std::greater(), cost);
  std::vector<SampleIndices> shares(lanes);
  std::vector<int64_t> loads(lanes);
  for (const int64_t index : chosen) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += cost(index);
    shares[lightest - loads.begin()].push_back(index);
  }
  std::multimap<size_t, DealtGroup> by_round;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    size_t round = 0;
    for (SampleIndices& group : pack_tightly(samples, std::move(shares[lane]), capacity))
      by_round.emplace(round++, DealtGroup{lane, std::move(group)});
  }
  std::vector<DealtGroup> groups;
  groups.reserve(by_round.size());
  for (auto& [round, group] : by_round) groups.push_back(std::move(group));
  return groups;
}

}  // namespace draftsmith
