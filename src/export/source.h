#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/hub.h"
#include "model/drafter/config.h"
#include "model/drafter/record.h"
#include "model/weight_table.h"

namespace draftsmith {

// Holds the results of `draftsmith eval --json`, read from eval.json in a drafter's folder.
struct DecodingReport {
  static constexpr const char* kFileName = "eval.json";

  std::string text;  // the whole file
  double acceptance_length = 0;
  std::vector<double> interval;  // the 95% confidence interval; empty if unknown
  std::vector<double> per_position;
  int64_t prompts = 0;
  double temperature = 0;
  std::optional<double> tokens_per_second;
  std::optional<double> baseline_tokens_per_second;
  std::string device;
  std::optional<int64_t> drafter_step;
  std::string drafter_run;
  std::string drafter;  // as --drafter named it; empty in the file that `train` writes

  static DecodingReport read(const std::filesystem::path& file);
};

// Holds a drafter to export, which has been checked against its target.
struct ExportSource {
  std::string target_name;
  std::filesystem::path target_folder;
  TargetConfig target;
  DrafterConfig config;
  TensorFiles weights;
  DrafterRecord record;
  std::optional<DecodingReport> decoding;

  // If `target` is empty, the target that the drafter names is used. The target's weights are not needed.
  static ExportSource open(const std::string& drafter, const std::string& target, const HubSettings& hub, Log& log);

  // Returns a tensor whose values are read only when it is written, and are refused then if they are not finite. `part`
  // must come from DrafterWeights::stored().
  TensorToWrite tensor(const WeightPart& part, DType dtype) const;
};

}  // namespace draftsmith
