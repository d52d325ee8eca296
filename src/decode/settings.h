#pragma once

#include "ops/sample.h"
#include "settings/shared.h"

namespace draftsmith {

// Holds the settings that `eval` and `regenerate` share.
struct DecodeSettings : TargetSettings, DataSettings {
  explicit DecodeSettings(int64_t default_new_tokens, std::optional<int64_t> default_limit = {})
      : limit(default_limit), max_new_tokens(default_new_tokens) {}

  MachineSettings machine;
  std::optional<int64_t> limit;  // the most rows to read
  int64_t max_new_tokens;
  std::optional<float> temperature;
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> repetition_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> presence_penalty;
  std::optional<int64_t> batch;

  ops::Sampling sampling(const ops::Sampling& defaults) const {
    return {temperature.value_or(defaults.temperature),
            top_k.value_or(defaults.top_k),
            top_p.value_or(defaults.top_p),
            {repetition_penalty.value_or(defaults.penalties.repetition),
             frequency_penalty.value_or(defaults.penalties.frequency),
             presence_penalty.value_or(defaults.penalties.presence)}};
  }
};

// Holds the words in which a command's help describes its defaults.
struct DecodeDefaultsHelp {
  std::string limit;
  std::string sampling;
  std::string batch;
};

// Adds the data and decoding settings. The target's settings must be in the table already.
void add_decode_settings(SettingTable& table, DecodeSettings& settings, const DecodeDefaultsHelp& defaults);

}  // namespace draftsmith
