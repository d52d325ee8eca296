#pragma once

#include "data/rows.h"
#include "data/schemas/schemas.h"

namespace draftsmith {

// Tracks one row while it is regenerated. Its assistant turns are replaced in order, so each new answer follows the new
// answers before it.
class Rewrite {
 public:
  static constexpr std::string_view kWhole = "whole";
  static constexpr std::string_view kCut = "cut";

  // Throws SkipRow if the row is malformed or has no answer to regenerate.
  Rewrite(const Row& row, const RowOptions& options);

  bool has_later_answer() const;
  bool wants_answer() const { return ending_.empty(); }
  // Returns the conversation up to the next answer.
  const Conversation& so_far() const { return rewritten_; }
  uint64_t key(uint64_t seed) const;
  void add_answer(Message answer);
  // Ends the conversation at its last new answer.
  void end(std::string_view why);

  int64_t number() const { return number_; }
  const std::string& place() const { return place_; }
  const std::string& input_digest() const { return input_digest_; }
  int64_t answers() const { return answers_; }
  // Returns kWhole, kCut, or the reason why the row's later turns were left out.
  const std::string& ending() const { return ending_; }
  // Returns the new row's fields, including the original row's metadata.
  jinja::Dict fields() const;

 private:
  bool original_has(Role role, size_t index) const;
  void copy_up_to_next_answer();

  int64_t number_;
  std::string place_;
  std::string input_digest_;
  jinja::Value row_;
  Conversation original_;
  Conversation rewritten_;
  int64_t answers_ = 0;
  size_t length_at_last_answer_ = 0;
  std::string ending_;
};

std::string digest_of(const Row& row);

}  // namespace draftsmith
