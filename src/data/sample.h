#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace draftsmith {

// One document: a conversation as the target sees it. A conversation can give several.
struct Sample {
  std::vector<int32_t> tokens;
  // The mask is 1 where the target would have generated the token. Two answers always have a 0 between them.
  std::vector<uint8_t> loss_mask;
  // A hash of the conversation's content. It keeps all its samples and duplicates on one side of the held-out split.
  uint64_t conversation = 0;
};

// A view of a sample whose tokens lie elsewhere, such as in the token cache. It carries the counts that planning needs,
// so that planning never reads the tokens.
struct SampleView {
  std::span<const int32_t> tokens;
  std::span<const uint8_t> loss_mask;
  uint64_t conversation = 0;
  int64_t number = 0;  // the sample's index in the token cache
  // These locate the sample's row: its line, and the index of its data file.
  int64_t line = 0;
  int32_t file = 0;
  int32_t source = 0;  // which value of --data or --validation named that file
  int32_t supervised_tokens = 0;
  int32_t possible_anchors = 0;

  SampleView(std::span<const int32_t> its_tokens, std::span<const uint8_t> its_mask, uint64_t its_conversation = 0);
  SampleView(const Sample& sample) : SampleView(sample.tokens, sample.loss_mask, sample.conversation) {}
};

inline std::vector<SampleView> views_of(const std::vector<Sample>& samples) { return {samples.begin(), samples.end()}; }

}  // namespace draftsmith
