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

// The version of the rules by which rows become samples, which is part of every token cache's key. Raise it whenever
// the same rows would give other samples, and keep the old rule under its number: resuming an older run needs it.
//   2: `input` and `output` beside `prompt` are read, and so are `attention_mask` and −100 in every mask.
//   3: logs, other APIs' turns and more columns are read, and a request is merged into one that continues it.
//   4: a row is kept whose final answer makes the template drop the reasoning before its tool calls.
constexpr int kRulesVersion = 4;

struct DatasetOptions {
  std::vector<std::filesystem::path> files;
  int64_t max_length = 0;
  // The number of rows in the target's embedding.
  int64_t vocabulary_size = 0;
  // The values of --map-role, each NAME=ROLE.
  std::vector<std::string> role_map;
  // The values of --map-column, each FIELD=COLUMN, and of --logged-model.
  std::vector<std::string> column_map;
  std::vector<std::string> logged_models;
  // If set, an answer that was cut at the token limit serves as context only.
  bool drop_cut = false;
  int rules_version = kRulesVersion;
  int threads = 0;  // 0: one for each core, up to 16
};

// What became of one row: samples, or a cause for skipping it.
struct RowResult {
  int64_t file = 0;
  int64_t line = 0;
  std::string place;  // file:line
  std::vector<Sample> samples;
  int64_t answers = 0;  // how many of a conversation's answers are trained on
  int64_t answers_with_reasoning = 0;
  // Each of a conversation's answers has a hash of the conversation up to its end. Requests are linked by these.
  std::vector<uint64_t> answer_keys;
  bool is_request = false;  // The row is one request, whose reply is stored apart and is alone supervised.
  // If --max-length clips the row, these are the supervised tokens that it loses and the length that keeps them.
  int64_t clipped_tokens = 0;
  int64_t needed_length = 0;
  std::string skip;
  std::string detail;
  // Remarks tell the user how the row was read. Each is worded to follow "N rows".
  std::vector<std::string> remarks;
};

// Visits every row in order, on the calling thread. Only a few hundred rows per worker thread are in memory at a time.
void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit);

}  // namespace draftsmith
