#pragma once

#include "decode/drafter_source.h"
#include "eval/acceptance.h"
#include "eval/prompts.h"
#include "eval/step_times.h"

namespace draftsmith {

// Holds the answers to all prompts with one drafter and one count of draft tokens, which is 0 in plain decoding.
struct Trial {
  int32_t draft_tokens = 0;
  std::vector<Answer> answers;  // in the prompts' order
  AcceptanceStatistics acceptance;
  double tokens_per_second = 0;
  std::map<int64_t, StepTime> step_times;  // by concurrency, where the memory holds that many sequences

  double tokens_per_second_at(int64_t concurrency) const {
    return static_cast<double>(concurrency) * acceptance.total.length() / step_times.at(concurrency).seconds;
  }
};

struct DrafterResult {
  DrafterSource drafter;
  bool is_named = true;       // The MTP head is measured even if --drafter does not name it.
  std::vector<Trial> trials;  // by count of draft tokens, ascending
  // These split the longest trial.
  std::vector<Slice> by_source;
  std::vector<Slice> by_part;
  std::vector<Slice> by_field;

  const Trial& longest() const { return trials.back(); }
  // Returns null if that count was not tried.
  const Trial* with(int32_t draft_tokens) const;
};

// Holds the results of real speculative decoding with each drafter, and of plain decoding.
struct Evaluation {
  struct Inputs {
    const EvalSettings& settings;
    const ChatModel& model;
    std::span<const DrafterSource> drafters;
    std::span<const Prompt> prompts;
    // The first drafter is also tried with this count, if it has so many.
    int32_t server_draft_tokens = 0;
    bool from_prefills = false;  // The prompts then have their recorded answers; see PrefillTrials.
  };

  std::vector<DrafterResult> results;  // those that are named come first
  std::optional<Trial> plain;
  std::vector<int64_t> loads;  // ascending
  bool loads_are_timed_apart = false;
  ops::Sampling sampling;
  bool samples_drafts = false;
  int64_t batch = 0;
  std::string field;  // of --by
  std::string device;
  std::string precision;
  // This is set if the acceptance is from prefills of recorded answers, where no speed is measured.
  std::optional<double> first_choice_share;

  static Evaluation run(Device& device, const Inputs& inputs, const HubSettings& hub, Log& log);

  int64_t prompts() const { return std::ssize(results.front().longest().answers); }
  // Returns null if the target has no MTP head.
  const DrafterResult* mtp() const;
  // Returns how many answers equal plain decoding's, or nothing if they cannot be expected to.
  std::optional<int64_t> answers_as_plain(const Trial& trial) const;
};

}  // namespace draftsmith
