#pragma once

#include <map>

#include "data/rows.h"
#include "data/schemas/schemas.h"
#include "distill/settings.h"

namespace draftsmith {

// Holds the rows that share a decision on their answers: those of one source, one logged model and one kind.
struct RowGroup {
  enum class Kind : uint8_t {
    kAnswered,
    kUnanswered,
    kRendered,  // rendered text and token ids, which have no turns to rewrite
  };

  int64_t source = 0;  // among the values of --data
  std::string logged_model;
  Kind kind = Kind::kAnswered;
  int64_t rows = 0;  // without those of the test conversations
  int64_t bytes = 0;
  std::map<uint64_t, jinja::Value> sample;  // a few rows drawn at random
};

// Reads all the data once, groups its rows, and sets the test conversations aside.
class DataSurvey {
 public:
  // Throws UserError if no row can be read, or none would be left to train on.
  DataSurvey(const DistillSettings& settings, int64_t test_prompts, const HubSettings& hub, Log& log);

  const std::vector<RowGroup>& groups() const { return groups_; }
  int64_t test_prompts() const { return test_prompts_; }
  const std::string& fingerprint() const { return fingerprint_; }
  // Returns a few sentences on what was read, skipped and set aside.
  const std::string& summary() const { return summary_; }

  // Reads the data again, and writes each group's rows to its file, which groups may share. Conversations stay
  // together, in a random order, so that a file's first rows are a fair sample. --map-column is applied.
  void write(const std::vector<std::filesystem::path>& file_of_group, const std::filesystem::path& test_file) const;

 private:
  static constexpr int32_t kTestRow = -1;
  static constexpr int32_t kLeftOut = -2;

  struct Entry {
    int64_t row = 0;
    uint64_t rank = 0;  // random, and the same for all rows of a conversation
    int64_t bytes = 0;
    int32_t group = 0;
  };

  void add(const Row& row, int64_t source, const DistillSettings& settings);
  void set_test_rows_aside(int64_t wanted);
  void leave_out_given_test(const DistillSettings& settings, const HubSettings& hub, Log& log);

  RowOptions options_;
  std::vector<std::filesystem::path> files_;
  std::vector<RowGroup> groups_;
  std::vector<Entry> entries_;  // in the order of the rows
  int64_t test_prompts_ = 0;
  std::string fingerprint_;
  std::string summary_;
};

// Removes an empty last answer, as a table with a blank cell gives. Returns whether the conversation ends in an answer.
bool trim_to_real_answer(Conversation& conversation);

// Copies the readable rows of `data` to `out`, with --map-column and --logged-model applied.
void copy_rows(const std::vector<std::filesystem::path>& data, const std::filesystem::path& out,
               const DistillSettings& settings, const HubSettings& hub, Log& log);

}  // namespace draftsmith
