#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/chat_format.h"
#include "data/conversation.h"
#include "data/dataset.h"
#include "data/rows.h"
#include "data/sample.h"
#include "data/schemas/schemas.h"
#include "text/tokenizer.h"

namespace draftsmith {

// Turns parsed rows into samples. It holds an Encoder, so each thread needs its own.
class SampleMaker {
 public:
  SampleMaker(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template);

  // Returns at least one sample. Throws SkipRow or jinja::TemplateError for a row that gives none.
  RowResult make(const jinja::Value& row);
  // Works as make() does, but returns a skip as its result, and counts what the length limit takes from the row.
  RowResult account_for(const Row& row);

 private:
  // Records the newest sample's text, and where its last turn began.
  struct Progress {
    std::string text;
    size_t turn_byte = 0;
    size_t turn_token = 0;
  };

  void add_samples(const Conversation& conversation, RowResult& result);
  void add_samples(const RenderedText& rendered, RowResult& result);
  void add_samples(const TokenIds& tokens, RowResult& result) const;

  bool add_turn(Turn turn, std::vector<Sample>& samples, Progress& progress);
  void append(std::string_view text, bool loss_mask, Sample& sample);
  void clip(std::vector<Sample>& samples, Remarks& remarks) const;

  size_t max_length_;
  int64_t vocabulary_size_;
  bool drop_cut_;
  RowOptions row_options_;
  Tokenizer tokenizer_;
  Encoder encoder_;
  ChatFormat format_;
};

// Refuses a tokenizer that gives ids beyond the target's embedding.
void check_vocabulary(std::span<const int32_t> tokens, const Tokenizer& tokenizer, int64_t vocabulary_size);

}  // namespace draftsmith
