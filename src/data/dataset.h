#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "data/sample.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace draftsmith {

struct DatasetOptions {
  std::vector<std::filesystem::path> files;
  int64_t max_length = 0;
  // The rows of the target's embedding.
  int64_t vocabulary_size = 0;
  // The values of --map-role, each NAME=ROLE.
  std::vector<std::string> role_map;
  // Whether an answer that was cut at the token limit is context only.
  bool drop_cut = false;
  int threads = 0;  // 0: one for each core, up to 16
};

// What became of one row: samples, or a cause for skipping it.
struct RowResult {
  int64_t file = 0;
  int64_t line = 0;
  std::string place;  // file:line
  std::vector<Sample> samples;
  int64_t answers = 0;  // of a conversation, those to train on
  int64_t answers_with_reasoning = 0;
  std::string skip;
  std::string detail;
  // What the user should know of how the row was read; each completes "N rows ...".
  std::vector<std::string> remarks;
};

// Visits every row in order, on the calling thread, holding a few hundred for each thread at a time.
void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit);

}  // namespace draftsmith
