#pragma once

#include <cstdint>
#include <vector>

namespace draftsmith {

// One document: a conversation as the target sees it. A conversation can give several.
struct Sample {
  std::vector<int32_t> tokens;
  // 1 where the target would have generated the token. Answers are always parted by a 0.
  std::vector<uint8_t> supervised;
  // A hash of the conversation's content: its samples and its duplicates fall on one side of the held-out split.
  uint64_t conversation = 0;
};

}  // namespace draftsmith
