#include "data/epoch_order.h"
#include <algorithm>
#include <cmath>
#include <numeric>
#include "core/random.h"

namespace draftsmith {

EpochOrder::EpochOrder(std::span<const SampleView> samples, const SessionIndex& sessions,
                       std::span<const double> weights, uint64_t seed)
    : sources_(std::max<size_t>(weights.size(), 1)), seed_(seed) {
  for (int64_t session = 0; session < sessions.size(); ++session)
    sources_.at(weights.empty() ? 0 : samples[sessions.samples_of(session).front()].source).sessions.push_back(session);
  const double total = std::reduce(weights.begin(), weights.end());
  for (size_t index = 0; index < sources_.size(); ++index)
    sources_[index].per_epoch = static_cast<double>(sessions.size()) * (weights.empty() ? 1 : weights[index] / total);
}

SampleIndices EpochOrder::shuffled(SampleIndices sessions, int64_t round) const {
  const uint64_t key = random_key(seed_, RandomStream::kOrder, round);
  std::ranges::sort(sessions, {}, [key](int64_t index) { return mix(key + index); });
  return sessions;
}

SampleIndices EpochOrder::of_epoch(int64_t epoch) const {
  // Each source's draws are spread evenly over the run, so that every stretch of steps has the proportions too.
  std::vector<std::pair<double, int64_t>> timed;
  for (const Source& source : sources_) {
    const auto drawn_before = [&](int64_t epochs) {
      return std::llround(source.per_epoch * static_cast<double>(epochs));
    };
    const int64_t count = std::ssize(source.sessions);
    SampleIndices round;
    for (int64_t draw = drawn_before(epoch); draw < drawn_before(epoch + 1); ++draw) {
      if (round.empty() || draw % count == 0) round = shuffled(source.sessions, draw / count);
      timed.emplace_back((static_cast<double>(draw) + 0.5) / source.per_epoch, round[draw % count]);
    }
  }
  std::ranges::sort(timed);
  SampleIndices order(timed.size());
  std::ranges::transform(timed, order.begin(), &std::pair<double, int64_t>::second);
  return order;
}

}  // namespace draftsmith
