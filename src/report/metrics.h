#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/convert.h"
#include "core/json.h"
#include "train/validation.h"

namespace draftsmith {

// Holds one line of metrics.jsonl. Counts and rates cover all ranks.
struct StepMetrics {
  int64_t step = 0;
  int64_t epoch = 0;
  double time = 0;  // seconds since 1970
  float loss = 0;
  float gradient_norm = 0;
  float learning_rate = 0;
  int64_t tokens = 0;
  int64_t samples = 0;
  double seconds = 0;
  double waiting_seconds = 0;             // the mean over the ranks that train the drafter
  std::vector<std::string> skipped_rows;  // the suspect rows, if the step was skipped as not finite
  std::optional<Validator::Result> held_out;
  int64_t supervised_tokens = 0;
  int64_t target_tokens = 0;  // those that the target really read

  // Adds another step's counts and times.
  void add(const StepMetrics& other);

  bool skipped() const { return !skipped_rows.empty(); }
  double tokens_per_second() const { return static_cast<double>(tokens) / seconds; }

  Json to_json() const;
  static StepMetrics from_json(const Json& line);
};

}  // namespace draftsmith
