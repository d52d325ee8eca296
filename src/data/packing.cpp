#include "data/packing.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace draftsmith {
namespace {

constexpr size_t kLookAhead = 256;
// Estimates, in tokens, the fixed cost of a pass: reading the weights and accumulating the gradients.
constexpr int64_t kCostPerPass = 256;

using DataShards = std::vector<std::vector<SampleIndices>>;

int64_t total(const SampleIndices& micro_batch, const Cost& cost) {
  return std::transform_reduce(micro_batch.begin(), micro_batch.end(), int64_t{0}, std::plus(), cost);
}

// Assigns the items from the costliest down, each to the data shard with the lightest load so far.
std::vector<SampleIndices> balance_shards(SampleIndices items, int64_t data_shards, const Cost& cost) {
  std::ranges::stable_sort(items, std::greater(), cost);
  std::vector<SampleIndices> shares(data_shards);
  std::vector<int64_t> loads(data_shards);
  for (const int64_t item : items) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += cost(item);
    shares[lightest - loads.begin()].push_back(item);
  }
  return shares;
}

DataShards assign_whole(const std::vector<SampleIndices>& passes, int64_t data_shards, const Cost& cost) {
  SampleIndices numbers(passes.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  DataShards assigned;
  for (const SampleIndices& share :
       balance_shards(numbers, data_shards, [&](int64_t at) { return total(passes[at], cost); })) {
    assigned.emplace_back();
    for (const int64_t pass : share) assigned.back().push_back(passes[pass]);
  }
  return assigned;
}

int64_t slowest(const DataShards& data_shards, const Cost& cost) {
  int64_t max_load = 0;
  for (const std::vector<SampleIndices>& data_shard : data_shards) {
    int64_t load = 0;
    for (const SampleIndices& micro_batch : data_shard) load += kCostPerPass + total(micro_batch, cost);
    max_load = std::max(max_load, load);
  }
  return max_load;
}

}  // namespace

std::vector<SampleIndices> first_fit_decreasing(SampleIndices chosen, int64_t capacity, const Cost& length) {
  std::ranges::stable_sort(chosen, std::greater(), length);
  std::vector<SampleIndices> micro_batches;
  std::vector<int64_t> rooms;
  for (const int64_t index : chosen) {
    const int64_t needed = length(index);
    const auto micro_batch = std::ranges::find_if(rooms, [&](int64_t room) { return room >= needed; }) - rooms.begin();
    if (micro_batch == std::ssize(micro_batches)) {
      micro_batches.emplace_back();
      rooms.push_back(capacity);
    }
    micro_batches[micro_batch].push_back(index);
    rooms[micro_batch] -= needed;
  }
  return micro_batches;
}

int64_t slowest_shard(const SampleIndices& documents, int64_t data_shards, const Cost& cost) {
  int64_t max_load = 0;
  for (const SampleIndices& share : balance_shards(documents, data_shards, cost))
    max_load = std::max(max_load, total(share, cost));
  return max_load;
}

StepPacker::StepPacker(std::span<const int64_t> lengths, const SampleIndices& order, int64_t step_tokens)
    : step_tokens_(step_tokens) {
  waiting_.reserve(order.size());
  for (const int64_t index : order) waiting_.push_back({index, lengths[index]});
}

// Moves `next_` past the documents that it takes.
void StepPacker::take_pass(int64_t capacity) {
  const size_t first = next_;
  int64_t gap = capacity;
  for (size_t at = next_; at < waiting_.size() && at - next_ < kLookAhead; ++at) {
    if (waiting_[at].length > gap) continue;
    gap -= waiting_[at].length;
    std::rotate(&waiting_[next_], &waiting_[at], &waiting_[at] + 1);
    ++next_;
  }
  // The first document is never swapped out, or a document could be put off for ever.
  if (step_tokens_ >= kUsualPassTokens && next_ > first)
    swap_to_fill(std::span(waiting_).subspan(first + 1, next_ - first - 1), gap);
}

// Narrows the gap by swapping a taken document for a slightly longer one, which works even where short ones are rare.
void StepPacker::swap_to_fill(std::span<Document> taken, int64_t gap) {
  int64_t best = 0;
  std::pair<Document*, Document*> pair;
  for (Document& other : std::span(waiting_).subspan(next_, std::min(kLookAhead, waiting_.size() - next_))) {
    if (best == gap) break;
    for (Document& own : taken) {
      const int64_t gain = other.length - own.length;
      if (gain <= best || gain > gap) continue;
      best = gain;
      pair = {&own, &other};
    }
  }
  if (best > 0) std::swap(*pair.first, *pair.second);
}

std::vector<SampleIndices> StepPacker::take_step() {
  std::vector<SampleIndices> passes;
  for (int64_t allotted = 0; allotted < step_tokens_ && !done();) {
    const size_t first = next_;
    const int64_t length = waiting_[first].length;
    const int64_t usual = std::min(step_tokens_ - allotted, kUsualPassTokens);
    const int64_t capacity = length > usual && (passes.empty() || length <= step_tokens_ - allotted) ? length : usual;
    take_pass(capacity);
    allotted += capacity;
    if (next_ == first) break;
    SampleIndices& pass = passes.emplace_back();
    for (size_t at = first; at < next_; ++at) pass.push_back(waiting_[at].index);
  }
  return passes;
}

std::vector<MicroBatchSamples> assign_micro_batches(const Cost& length, const std::vector<SampleIndices>& passes,
                                                    int64_t capacity, int64_t data_shards, const Cost& cost) {
  SampleIndices all;
  for (const SampleIndices& pass : passes) all.insert(all.end(), pass.begin(), pass.end());
  DataShards assigned;
  for (SampleIndices& share : balance_shards(std::move(all), data_shards, cost))
    assigned.push_back(first_fit_decreasing(std::move(share), capacity, length));
  const auto fits = [&](const SampleIndices& pass) { return pass.size() == 1 || total(pass, length) <= capacity; };
  if (std::ssize(passes) >= data_shards && std::ranges::all_of(passes, fits)) {
    if (DataShards whole = assign_whole(passes, data_shards, cost); slowest(whole, cost) < slowest(assigned, cost))
      assigned = std::move(whole);
  }

  std::multimap<size_t, MicroBatchSamples> by_round;
  for (int64_t data_shard = 0; data_shard < data_shards; ++data_shard) {
    for (size_t round = 0; SampleIndices& micro_batch : assigned[data_shard])
      by_round.emplace(round++, MicroBatchSamples{data_shard, std::move(micro_batch)});
  }
  std::vector<MicroBatchSamples> micro_batches;
  micro_batches.reserve(by_round.size());
  for (auto& [round, micro_batch] : by_round) micro_batches.push_back(std::move(micro_batch));
  return micro_batches;
}

}  // namespace draftsmith
