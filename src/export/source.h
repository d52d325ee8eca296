#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/hub.h"
#include "model/drafter/config.h"
#include "model/drafter/record.h"
#include "model/weight_table.h"

namespace draftsmith {

// What `draftsmith eval --json` measured, from eval.json in a drafter's folder.
struct DecodingReport {
  static constexpr const char* kFileName = "eval.json";

  std::string text;  // the whole file
  double acceptance_length = 0;
  std::vector<double> interval;  // 95%; empty where it is not known
  std::vector<double> per_position;
  int64_t prompts = 0;
  double temperature = 0;
  std::optional<double> tokens_per_second;
  std::optional<double> baseline_tokens_per_second;
  std::string device;
  std::optional<int64_t> drafter_step;

  static DecodingReport read(const std::filesystem::path& file);
};

// A drafter to export, known to fit its target.
struct ExportSource {
  std::string target_name;
  std::filesystem::path target_folder;
  TargetConfig target;
  DrafterConfig config;
  TensorFiles weights;
  DrafterRecord record;
  std::optional<DecodingReport> decoding;

  // An empty `target` takes the one that the drafter names. Needs none of the target's weights.
  static ExportSource open(const std::string& drafter, const std::string& target, const HubSettings& hub, Log& log);

  // Read when it is written, and refused then if it is not finite. `part` is of DrafterWeights::stored().
  TensorToWrite tensor(const WeightPart& part, DType dtype) const;
};

}  // namespace draftsmith
