#include "extract/prefix_windows.h"
#include <algorithm>
#include <deque>
#include "data/micro_batcher.h"

namespace draftsmith {
namespace {

// A window's batches are all in the host's memory at once, so it holds no more samples than this.
constexpr int64_t kMaxWindowSamples = 128;

}  // namespace

PrefixWindows::PrefixWindows(SampleRun all, int64_t prefix_cache_tokens) : capacity_(prefix_cache_tokens) {
  if (capacity_ == 0) return;
  common_ = MicroBatcher::common_prefixes(all, SessionIndex(all, true), capacity_);
  if (common_) bounds_ = {.common_rows = std::ssize(common_->tokens), .common_segments = std::ssize(common_->segments)};
  std::deque<int64_t> window;
  for (int64_t rows = 0; const SampleView& sample : all) {
    for (rows += window.emplace_back(rows_of(sample)); rows > capacity_ || std::ssize(window) > kMaxWindowSamples;
         window.pop_front())
      rows -= window.front();
    bounds_.include({.tree_rows = rows, .tree_documents = std::ssize(window)});
  }
}

int64_t PrefixWindows::rows_of(const SampleView& sample) const {
  return std::max<int64_t>(
      1, std::ssize(sample.tokens) - (common_ ? common_->end_of(common_->match(sample.tokens).segment) : 0));
}

std::vector<Batch> PrefixWindows::take(SampleRun& samples, int64_t tokens) const {
  int64_t count = 0;
  for (int64_t rows = 0; count < std::min(std::ssize(samples), kMaxWindowSamples); ++count) {
    rows += rows_of(samples[count]);
    if (rows > capacity_) break;
  }
  std::vector<Batch> batches;
  for (const SampleRun pass :
       count > 0 ? cut_into_passes(samples.first(count), tokens) : std::vector{first_pass(samples, tokens)}) {
    batches.emplace_back();
    for (const SampleView& sample : pass) batches.back().add(sample, {});
    samples = samples.subspan(pass.size());
  }
  if (count > 0) share_prefixes(batches, common_);
  return batches;
}

}  // namespace draftsmith
