#pragma once

#include <unordered_map>
#include <vector>
#include "ops/sample.h"

namespace draftsmith {

// Lists the distinct tokens of a sequence, with how often its answer has each. Penalties are computed from these.
class TokenCounts {
 public:
  void add(int32_t token, bool is_in_answer) {
    const auto [place, is_new] = places_.try_emplace(token, counts_.size());
    if (is_new) counts_.push_back({.token = token});
    counts_[place->second].times_in_answer += is_in_answer ? 1 : 0;
  }

  void append_as_row(int32_t row, std::vector<ops::Penalise::Occurrence>& all) const {
    for (const ops::Penalise::Occurrence& count : counts_) all.push_back({row, count.token, count.times_in_answer});
  }

 private:
  std::vector<ops::Penalise::Occurrence> counts_;
  std::unordered_map<int32_t, size_t> places_;
};

}  // namespace draftsmith
