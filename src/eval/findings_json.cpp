#include <array>
#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "eval/findings.h"

namespace draftsmith {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json candidate_json(const Candidate& candidate) {
  return {{"drafter", candidate.result != nullptr ? Json(candidate.result->drafter.name) : Json()},
          {"draft_tokens", candidate.trial->draft_tokens}};
}

Json trial_json(const Trial& trial) {
  const AcceptanceStatistics& acceptance = trial.acceptance;
  return {{"draft_tokens", trial.draft_tokens},
          {"acceptance_length", acceptance.total.length()},
          {"acceptance_interval", or_null(acceptance.interval)},
          {"committed_tokens", acceptance.total.committed},
          {"verify_passes", acceptance.total.passes},
          {"per_position", acceptance.by_position},
          {"tokens_per_second", trial.tokens_per_second}};
}

Json loads_json(const Evaluation& evaluation, const Candidate& candidate) {
  Json loads = Json::array();
  for (const auto& [concurrency, time] : candidate.trial->step_times) {
    const std::optional<Estimate> ratio = speed_up(evaluation, candidate, concurrency);
    loads.push_back({{"concurrency", concurrency},
                     {"step_ms", 1e3 * time.seconds},
                     {"tokens_per_second", candidate.trial->tokens_per_second_at(concurrency)},
                     {"speedup", ratio ? Json(ratio->value) : Json()},
                     {"speedup_interval", ratio ? or_null(ratio->interval) : Json()}});
  }
  return loads;
}

Json slices_json(std::span<const Slice> slices) {
  Json json = Json::array();
  for (const Slice& slice : slices) {
    json.push_back({{"name", slice.name},
                    {"acceptance_length", slice.length.value},
                    {"acceptance_interval", or_null(slice.length.interval)},
                    {"prompts", slice.prompts},
                    {"verify_passes", slice.passes}});
  }
  return json;
}

Json result_json(const Evaluation& evaluation, const DrafterResult& result) {
  const Trial& longest = result.longest();
  Json json = {{"drafter", result.drafter.name}};
  json.update(trial_json(longest));
  json["answers_as_baseline"] = or_null(evaluation.answers_as_plain(longest));
  if (const DrafterRecord& record = result.drafter.record; !record.run.empty())
    json.update({{"drafter_run", record.run}, {"drafter_step", record.step}});
  for (const auto& [from, below, counts] : longest.acceptance.by_context) {
    json["by_context_length"].push_back(
        {{"from", from}, {"below", below}, {"acceptance_length", counts.length()}, {"verify_passes", counts.passes}});
  }
  json["by_part"] = slices_json(result.by_part);
  json["by_source"] = slices_json(result.by_source);
  if (!evaluation.field.empty()) json["by_field"] = slices_json(result.by_field);
  for (const Trial& trial : result.trials) {
    Json entry = trial_json(trial);
    entry["by_concurrency"] = loads_json(evaluation, {&result, &trial});
    json["by_draft_tokens"].push_back(entry);
  }
  return json;
}

Json evaluation_json(const Evaluation& evaluation) {
  Json named = Json::array();
  for (const DrafterResult& result : evaluation.results) {
    if (result.is_named) named.push_back(result_json(evaluation, result));
  }
  Json comparisons = Json::array();
  for (const auto& [first, second, difference] : compare_lengths(evaluation)) {
    comparisons.push_back({{"first", candidate_json(first)},
                           {"second", candidate_json(second)},
                           {"difference", difference.value},
                           {"difference_interval", or_null(difference.interval)}});
  }
  const ops::Sampling& sampling = evaluation.sampling;
  const std::optional<Trial>& plain = evaluation.plain;
  Json json = named.size() == 1 ? named.front() : Json::object();
  json.update({{"baseline_tokens_per_second", plain ? Json(plain->tokens_per_second) : Json()},
               {"baseline_by_concurrency", plain ? loads_json(evaluation, {nullptr, &*plain}) : Json()},
               {"prompts", evaluation.prompts()},
               {"temperature", shortest(sampling.temperature)},
               {"top_k", sampling.top_k},
               {"top_p", shortest(sampling.top_p)},
               {"repetition_penalty", shortest(sampling.penalties.repetition)},
               {"frequency_penalty", shortest(sampling.penalties.frequency)},
               {"presence_penalty", shortest(sampling.penalties.presence)},
               {"drafts", evaluation.samples_drafts ? "sampled" : "greedy"},
               {"method", evaluation.first_choice_share ? "prefill" : "decoding"},
               {"first_choice_share", or_null(evaluation.first_choice_share)},
               {"batch", evaluation.batch},
               {"device", evaluation.device},
               {"precision", evaluation.precision},
               {"drafters", named},
               {"comparisons", comparisons}});
  if (const DrafterResult* mtp = evaluation.mtp()) json["mtp"] = result_json(evaluation, *mtp);
  return json;
}

Json recommendation_json(const Recommendation& advice) {
  constexpr std::array kOutcomes{"faster", "slower", "unclear", "no_baseline"};
  Json json = candidate_json(advice.chosen());
  json.update({{"text", advice.text},
               {"concurrency", advice.concurrency},
               {"outcome", kOutcomes.at(static_cast<size_t>(advice.outcome))},
               {"fastest", candidate_json(advice.fastest)},
               {"baseline", advice.baseline ? candidate_json(*advice.baseline) : Json()},
               {"gain", advice.baseline ? Json(advice.gain.value) : Json()},
               {"gain_interval", or_null(advice.gain.interval)},
               {"longer_block_would_pay", advice.longer_block_would_pay},
               {"commands", advice.commands}});
  return json;
}

// The top level repeats the recommendation for the lowest load, with the text for all of them.
Json verdict_json(const Verdict& verdict) {
  Json loads = Json::array();
  for (const Recommendation& advice : verdict.by_load) loads.push_back(recommendation_json(advice));
  Json json = loads.empty() ? Json{{"drafter", nullptr}, {"draft_tokens", 0}} : loads.front();
  json["text"] = verdict.text();
  json["by_concurrency"] = loads;
  return json;
}

Json server_json(const ServerTrial& server, const ServerGap* gap) {
  const ServerCounters& counters = server.counters;
  Json json = {{"server", counters.server},
               {"model", server.model},
               {"prompts", server.prompts()},
               {"draft_tokens", server.draft_tokens},
               {"may_draft_more", server.may_draft_more},
               {"acceptance_length", counters.acceptance_length()},
               {"accepted_draft_tokens", std::llround(counters.accepted)},
               {"verify_passes", std::llround(counters.passes)},
               {"per_position", server.by_position()},
               {"tokens_per_second", server.tokens_per_second},
               {"counted_by", server.is_from_replies ? "replies" : "metrics"},
               {"other_tokens", server.other_tokens}};
  if (gap != nullptr) {
    json.update({{"own_acceptance_length", gap->ours.trial->acceptance.total.length()},
                 {"difference", gap->difference},
                 {"agrees", gap->agrees},
                 {"likely_causes", gap->likely_causes}});
  }
  return json;
}

}  // namespace

Json findings_json(const EvalFindings& findings) {
  const Json server = findings.server != nullptr ? server_json(*findings.server, findings.gap) : Json();
  // With a server alone, its figures stand at the top level too, as a single drafter's do.
  Json json = findings.evaluation != nullptr ? evaluation_json(*findings.evaluation) : server;
  if (findings.server != nullptr) json["endpoint"] = server;
  if (findings.verdict != nullptr) json["verdict"] = verdict_json(*findings.verdict);
  return json;
}

}  // namespace draftsmith
