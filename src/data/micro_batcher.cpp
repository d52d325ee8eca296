#include "data/micro_batcher.h"
#include <algorithm>
#include <numeric>
#include "data/common_prefixes.h"

namespace draftsmith {
namespace {

using Pieces = std::vector<std::span<const int64_t>>;

SampleIndices count_up_to(size_t count) {
  SampleIndices numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Halves the costliest sessions for as long as that shortens the step. Each half reads their shared tokens again, but
// a step may have fewer sessions than there are ranks.
Pieces split_for_shards(Pieces pieces, int64_t data_shards,
                        const std::function<int64_t(std::span<const int64_t>)>& cost) {
  const auto time_of = [&](const Pieces& tried) {
    return slowest_shard(count_up_to(tried.size()), data_shards, [&](int64_t index) { return cost(tried[index]); });
  };
  Pieces best = pieces;
  int64_t best_time = time_of(best);
  while (data_shards > 1 && std::ssize(pieces) < 4 * data_shards) {
    const auto costliest =
        std::ranges::max_element(pieces, {}, [&](auto piece) { return piece.size() > 1 ? cost(piece) : 0; });
    const std::span whole = *costliest;
    if (whole.size() == 1) break;
    *costliest = whole.first(whole.size() / 2);
    pieces.push_back(whole.subspan(whole.size() / 2));
    if (const int64_t time = time_of(pieces); time < best_time) {
      best_time = time;
      best = pieces;
    }
  }
  return best;
}

}  // namespace

MicroBatcher::MicroBatcher(std::span<const SampleView> samples, const SessionIndex& sessions,
                           std::shared_ptr<const PrefixTree> common, const Settings& settings)
    : samples_(samples), sessions_(sessions), common_(std::move(common)), settings_(settings) {
  for (int64_t sample = 0; settings.prefix_cache_tokens > 0 && sample < std::ssize(samples); ++sample) {
    const PrefixTree::Match match = common_ ? common_->match(samples[sample].tokens) : PrefixTree::Match{};
    const int32_t cached = common_ ? common_->end_of(match.segment) : 0;
    // A tree cannot branch inside a common segment, and may branch a little before the samples part.
    const int32_t shared = sessions.shared_tokens(sample);
    const int32_t reused = shared > match.tokens ? std::max(cached, shared - PrefixTree::kMinShared + 1) : cached;
    const auto rows = static_cast<int32_t>(length(sample));
    rows_.push_back({std::max(rows - cached, 1), std::max(rows - reused, 1)});
  }
}

std::shared_ptr<const PrefixTree> MicroBatcher::common_prefixes(std::span<const SampleView> samples,
                                                                const SessionIndex& sessions,
                                                                int64_t prefix_cache_tokens) {
  if (prefix_cache_tokens == 0) return nullptr;
  std::vector<Tokens> documents(sessions.size());
  for (int64_t session = 0; session < sessions.size(); ++session)
    documents[session] = samples[sessions.samples_of(session).front()].tokens;
  return find_common_prefixes(documents, prefix_cache_tokens / 2);
}

int64_t MicroBatcher::rows_of(Piece piece) const {
  int64_t rows = rows_[piece.front()].alone;
  for (const int64_t sample : piece.subspan(1)) rows += rows_[sample].after_previous;
  return rows;
}

// The drafter reads every sample's whole context. Its batches may be several times the target's, since they would
// otherwise have too few anchors to keep a GPU busy.
int64_t MicroBatcher::rows_per_batch() const {
  return std::clamp(settings_.prefix_cache_tokens * 3 / 4, settings_.micro_batch_tokens,
                    6 * settings_.micro_batch_tokens);
}

std::vector<MicroBatcher::Piece> MicroBatcher::pieces_that_fit(const std::vector<SampleIndices>& passes) const {
  std::vector<Piece> pieces;
  for (const SampleIndices& pass : passes) {
    for (const int64_t session : pass) {
      for (Piece left = sessions_.samples_of(session); !left.empty(); left = left.subspan(pieces.back().size())) {
        size_t count = 1;
        for (int64_t rows = rows_[left.front()].alone; count < left.size(); ++count) {
          rows += rows_[left[count]].after_previous;
          if (rows > settings_.prefix_cache_tokens) break;
        }
        pieces.push_back(left.first(count));
      }
    }
  }
  return pieces;
}

std::vector<MicroBatchSamples> MicroBatcher::divide(const std::vector<SampleIndices>& passes,
                                                    const Cost& drafter_cost) const {
  const Cost length_of = std::bind_front(&MicroBatcher::length, this);
  if (settings_.prefix_cache_tokens == 0) {
    std::vector<SampleIndices> of_samples(passes.size());
    for (size_t pass = 0; pass < passes.size(); ++pass) {
      for (const int64_t session : passes[pass])
        std::ranges::copy(sessions_.samples_of(session), std::back_inserter(of_samples[pass]));
    }
    return assign_micro_batches(length_of, of_samples, settings_.micro_batch_tokens, settings_.data_shards,
                                [&](int64_t sample) { return length(sample) + drafter_cost(sample); });
  }

  const auto cost = [&](Piece piece) {
    return std::transform_reduce(piece.begin(), piece.end(), rows_of(piece), std::plus(), drafter_cost);
  };
  const Pieces pieces = split_for_shards(pieces_that_fit(passes), settings_.data_shards, cost);
  std::vector<MicroBatchSamples> micro_batches;
  for (int64_t number = 0; const MicroBatchSamples& tree : assign_micro_batches(
                               [&](int64_t piece) { return rows_of(pieces[piece]); }, {count_up_to(pieces.size())},
                               std::min(settings_.micro_batch_tokens, settings_.prefix_cache_tokens),
                               settings_.data_shards, [&](int64_t piece) { return cost(pieces[piece]); })) {
    SampleIndices samples;
    int64_t rows = 0;
    for (const int64_t piece : tree.samples) {
      std::ranges::copy(pieces[piece], std::back_inserter(samples));
      rows += rows_of(pieces[piece]);
    }
    // A single sample that the cache cannot hold is read whole.
    const bool fits = rows <= settings_.prefix_cache_tokens;
    for (SampleIndices& batch : first_fit_decreasing(std::move(samples), rows_per_batch(), length_of))
      micro_batches.push_back({tree.data_shard, std::move(batch), fits ? number : -1, fits ? rows : 0});
    ++number;
  }
  return micro_batches;
}

std::vector<Batch> MicroBatcher::build(std::span<const MicroBatchSamples> micro_batches,
                                       const std::function<void(Batch&, int64_t sample)>& add) const {
  std::vector<Batch> batches;
  for (size_t first = 0, at = 0; at < micro_batches.size(); ++at) {
    const MicroBatchSamples& micro_batch = micro_batches[at];
    batches.push_back({.data_shard = micro_batch.data_shard});
    for (const int64_t sample : micro_batch.samples) add(batches.back(), sample);
    if (at + 1 < micro_batches.size() && micro_batches[at + 1].tree == micro_batch.tree) continue;
    if (micro_batch.tree >= 0) share_prefixes(std::span(batches).subspan(first), common_);
    first = at + 1;
  }
  return batches;
}

BatchBounds MicroBatcher::bounds_of(std::span<const MicroBatchSamples> micro_batches) const {
  BatchBounds bounds;
  if (common_) bounds = {.common_rows = std::ssize(common_->tokens), .common_segments = std::ssize(common_->segments)};
  for (int64_t tree = -1, in_tree = 0; const MicroBatchSamples& micro_batch : micro_batches) {
    BatchBounds size{.documents = std::ssize(micro_batch.samples), .tree_rows = micro_batch.tree_rows};
    for (const int64_t sample : micro_batch.samples) size.rows += length(sample);
    in_tree = size.documents + (micro_batch.tree == tree ? in_tree : 0);
    tree = micro_batch.tree;
    if (tree >= 0) size.tree_documents = in_tree;
    bounds.include(size);
  }
  return bounds;
}

BatchBounds MicroBatcher::loosest_bounds() const {
  const bool has_trees = settings_.prefix_cache_tokens > 0;
  BatchBounds bounds = bounds_of({});
  bounds.rows = has_trees ? rows_per_batch() : settings_.micro_batch_tokens;
  for (int64_t sample = 0; sample < std::ssize(samples_); ++sample) bounds.rows = std::max(bounds.rows, length(sample));
  int64_t shortest = INT64_MAX;
  for (int64_t session = 0; session < sessions_.size(); ++session) {
    const Piece piece = sessions_.samples_of(session);
    for (const int64_t sample : piece) shortest = std::min(shortest, length(sample));
    if (!has_trees) continue;
    const int64_t rows =
        std::min(std::max(rows_of(piece), settings_.micro_batch_tokens), settings_.prefix_cache_tokens);
    // The densest session bounds the documents of a tree that packs several.
    const int64_t packed =
        settings_.micro_batch_tokens /
        rows_[std::ranges::min(piece, {}, [&](int64_t sample) { return rows_[sample].after_previous; })].after_previous;
    bounds.include({.tree_rows = rows, .tree_documents = std::max(std::ssize(piece), packed)});
  }
  bounds.documents = bounds.rows / shortest;
  return bounds;
}

bool MicroBatcher::gains_from_cache(std::span<const SampleView> samples, const SessionIndex& sessions,
                                    int64_t prefix_cache_tokens) {
  constexpr double kMinShareSaved = 0.02;
  const MicroBatcher batcher(samples, sessions, common_prefixes(samples, sessions, prefix_cache_tokens),
                             {.prefix_cache_tokens = prefix_cache_tokens});
  int64_t all = 0;
  int64_t read = batcher.bounds_of({}).common_rows;
  for (int64_t sample = 0; sample < std::ssize(samples); ++sample) {
    all += batcher.length(sample);
    read += batcher.rows_[sample].after_previous;
  }
  return static_cast<double>(read) <= (1 - kMinShareSaved) * static_cast<double>(all);
}

}  // namespace draftsmith
