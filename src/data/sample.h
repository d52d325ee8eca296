#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace draftsmith {

// One document: a conversation as the target sees it. A conversation can give several.
struct Sample {
  std::vector<int32_t> tokens;
  // 1 where the target would have generated the token. Answers are always parted by a 0.
  std::vector<uint8_t> supervised;
  // A hash of the conversation's content: its samples and its duplicates fall on one side of the held-out split.
  uint64_t conversation = 0;
  // Its row: which of the data files, and the line there.
  int64_t file = 0;
  int64_t line = 0;
};

// For another process of the same program.
std::string encode_samples(std::span<const Sample> samples);
void decode_samples(std::string_view bytes, std::span<Sample> samples);

}  // namespace draftsmith
