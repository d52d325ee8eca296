#pragma once

#include "core/json.h"
#include "decode/acceptance.h"
#include "decode/chat_model.h"
#include "decode/drafter_source.h"

namespace draftsmith {

// Runs speculative decoding on a set of prompts with each drafter, and compares it with plain decoding.
struct DecodeEval {
  struct Result {
    std::string drafter;
    std::optional<int64_t> drafter_step;  // the step of the run that trained it, if its file says
    AcceptanceStatistics acceptance;
    double tokens_per_second = 0;
    std::vector<Answer> answers;  // in the prompts' order
  };
  struct Inputs {
    const DecodeSettings& settings;
    const ChatModel& model;
    std::span<const DrafterSource> drafters;
    std::span<const std::vector<int32_t>> prompts;
    bool with_baseline = true;
  };

  std::optional<Result> baseline;
  std::vector<Result> results;
  ops::Sampling sampling;
  int64_t batch = 0;
  std::string device;
  std::string precision;

  static DecodeEval run(Device& device, const Inputs& inputs, const HubSettings& hub, Log& log);

  // These two functions are defined in decode_eval_report.cpp.
  std::string to_text() const;
  Json to_json() const;
};

}  // namespace draftsmith
