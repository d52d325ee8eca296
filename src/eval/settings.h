#pragma once

#include "decode/settings.h"
#include "regenerate/endpoint.h"

namespace draftsmith {

// Holds the settings of `eval`. The rows in settings.cpp say what each field means.
struct EvalSettings : DecodeSettings {
  EvalSettings() : DecodeSettings(512, 32) {}

  std::vector<std::string> drafters;
  std::optional<int64_t> sample;
  std::string by;
  std::vector<int64_t> draft_tokens;
  std::string drafts = "greedy";
  std::vector<int64_t> concurrency;
  bool baseline = true;
  bool compares_with_mtp = true;  // No flag clears this. The short evaluation at the end of training does.
  std::filesystem::path report;
  bool shows_answers = true;
  EndpointSettings endpoint{.retry_seconds = 30};
};

SettingTable table_of(EvalSettings& settings);

}  // namespace draftsmith
