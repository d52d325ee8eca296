#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/log.h"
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
};

struct Dataset {
  std::vector<Sample> samples;
  int64_t rows = 0;
  std::map<std::string, int64_t> skipped;  // by cause
};

// Logs a summary and the first few skipped rows of each cause. No supervised text at all is a UserError.
Dataset load_dataset(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                     Log& log);

// What became of one row: samples, or a cause for skipping it.
struct RowResult {
  std::string place;  // file:line
  std::vector<Sample> samples;
  std::string skip;
  std::string detail;
  // What the user should know of how the row was read; each completes "N rows ...".
  std::vector<std::string> remarks;
};

// Visits every row in order, holding one at a time.
void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit);

}  // namespace draftsmith
