#include "eval/verdict.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace draftsmith {
namespace {

using Outcome = Recommendation::Outcome;

std::string requests_at_once(int64_t concurrency) {
  return concurrency == 1 ? "one request at a time" : std::format("{} requests at once", concurrency);
}

std::string times_as_fast(const Estimate& ratio, const Candidate& other) {
  return std::format("{:.2f} times as fast as {} ({})", ratio.value, other.to_text(),
                     ratio.interval
                         ? std::format("95% interval {:.2f} to {:.2f}", ratio.interval->first, ratio.interval->second)
                         : "too few prompts for an interval");
}

// Returns the fastest candidate that `counts` accepts. A tie goes to the earlier one.
std::optional<Candidate> fastest_of(std::span<const Candidate> candidates, int64_t concurrency,
                                    const std::function<bool(const Candidate&)>& counts) {
  std::optional<Candidate> fastest;
  for (const Candidate& candidate : candidates) {
    if (counts(candidate) && (!fastest || speed_ratio(candidate, *fastest, concurrency).value > 1)) fastest = candidate;
  }
  return fastest;
}

// Returns the gain that twice the rows would bring, if acceptance went on falling as it does over the last positions
// and each further row cost what the earlier ones do.
double gain_from_longer_block(const Candidate& best, std::span<const Candidate> candidates, int64_t concurrency) {
  const Trial& trial = *best.trial;
  const Trial* shorter = nullptr;
  for (const Candidate& other : candidates) {
    const bool is_comparable = other.result == best.result || (other.result == nullptr && shorter == nullptr);
    if (is_comparable && other.trial->draft_tokens < trial.draft_tokens) shorter = other.trial;
  }
  const std::vector<double>& shares = trial.acceptance.by_position;
  if (shorter == nullptr || shares.back() == 0) return 1;
  const size_t half = shares.size() / 2;
  const double kept =
      std::pow(shares.back() / (half > 0 ? shares[half - 1] : 1), 1 / static_cast<double>(shares.size() - half));
  const int32_t more_rows = trial.draft_tokens + 1;
  double more_tokens = 0;
  for (int32_t row = 1; row <= more_rows; ++row) more_tokens += shares.back() * std::pow(kept, row);
  const double seconds = trial.step_times.at(concurrency).seconds;
  const double per_row = std::max(0.0, seconds - shorter->step_times.at(concurrency).seconds) /
                         (trial.draft_tokens - shorter->draft_tokens);
  return (1 + more_tokens / trial.acceptance.total.length()) / (1 + per_row * more_rows / seconds);
}

std::string main_sentence(const Recommendation& advice) {
  const std::string load = "For " + requests_at_once(advice.concurrency);
  const std::string fastest = advice.fastest.to_text();
  if (!advice.baseline)
    return std::format("{}, the fastest is {}. No baseline was timed, so its gain is not known.", load, fastest);
  const std::string gain = times_as_fast(advice.gain, *advice.baseline);
  if (advice.outcome == Outcome::kFaster) return std::format("{}, serve {}: it is {}.", load, fastest, gain);
  const std::string_view baseline = advice.baseline->is_mtp() ? "the MTP head" : "plain decoding";
  if (advice.outcome == Outcome::kSlower) {
    return std::format("{}, keep to {}: the best drafter, {}, is only {}.", load, baseline, fastest, gain);
  }
  const bool is_close = advice.gain.is_above(1 / 1.1) && advice.gain.is_below(1.1);
  return std::format("{}, keep to {} for now, since the evidence is too thin: {} is {}. {}", load, baseline, fastest,
                     gain,
                     is_close ? "Any difference is small."
                              : "More prompts would narrow that; `eval --sample N` takes N of the data's rows.");
}

std::string runner_up_sentence(const Candidate& best, const Candidate& second, int64_t concurrency) {
  const Estimate ratio = speed_ratio(best, second, concurrency);
  if (ratio.is_above(1)) return std::format(" That drafter is {}.", times_as_fast(ratio, second));
  return std::format(" These prompts do not tell that drafter apart from {}.", second.to_text());
}

Speculation speculation_of(const Candidate& candidate, bool samples_drafts) {
  const DrafterSource& drafter = candidate.result->drafter;
  // The servers take a drafter's hub id, but not its revision.
  return {drafter.config, holds(drafter.name, "@") ? drafter.folder : std::filesystem::path(drafter.name),
          candidate.trial->draft_tokens, samples_drafts};
}

std::optional<Recommendation> recommend(const Evaluation& evaluation, const ServedTarget& target, int64_t concurrency) {
  constexpr double kWorthRetraining = 1.05;
  const std::vector<Candidate> candidates = candidates_at(evaluation, concurrency);
  const bool has_only_mtp = std::ranges::all_of(evaluation.results, &DrafterSource::is_mtp, &DrafterResult::drafter);
  const auto is_drafter = [&](const Candidate& one) {
    return one.result != nullptr && (has_only_mtp || !one.is_mtp());
  };
  const std::optional<Candidate> best = fastest_of(candidates, concurrency, is_drafter);
  if (!best) return std::nullopt;

  Recommendation advice{.concurrency = concurrency,
                        .fastest = *best,
                        .baseline = fastest_of(candidates, concurrency, std::not_fn(is_drafter))};
  if (advice.baseline) {
    advice.gain = speed_ratio(*best, *advice.baseline, concurrency);
    advice.outcome = advice.gain.is_above(1)   ? Outcome::kFaster
                     : advice.gain.is_below(1) ? Outcome::kSlower
                                               : Outcome::kUnclear;
  }
  advice.text = main_sentence(advice);
  const auto is_other_drafter = [&](const Candidate& one) { return is_drafter(one) && one.result != best->result; };
  if (const std::optional<Candidate> second = fastest_of(candidates, concurrency, is_other_drafter))
    advice.text += runner_up_sentence(*best, *second, concurrency);

  const DrafterSource& drafter = best->result->drafter;
  advice.longer_block_would_pay = drafter.config && best->trial->draft_tokens == drafter.max_draft_tokens() &&
                                  gain_from_longer_block(*best, candidates, concurrency) > kWorthRetraining;
  if (advice.longer_block_would_pay) {
    advice.text += std::format(
        " A longer block would probably pay, since {:.0f}% of the passes accept every draft token: train with "
        "--block-size {}.",
        100 * best->trial->acceptance.by_position.back(),
        std::min<int64_t>(256, 2 * drafter.config.value().block_size));
  }
  if (const Candidate chosen = advice.chosen(); chosen.result != nullptr)
    advice.commands = serving_commands(target, speculation_of(chosen, evaluation.samples_drafts));
  return advice;
}

}  // namespace

Verdict Verdict::of(const Evaluation& evaluation, const ServedTarget& target) {
  Verdict verdict{.has_speeds = !evaluation.first_choice_share};
  for (const int64_t concurrency : evaluation.loads) {
    if (std::optional<Recommendation> advice = recommend(evaluation, target, concurrency))
      verdict.by_load.push_back(std::move(*advice));
  }
  return verdict;
}

std::string Verdict::text() const {
  if (!has_speeds)
    return "There is no verdict, since no speed was measured. To measure one, serve the drafter and pass --endpoint.";
  if (by_load.empty()) return "There is no verdict, since the memory holds none of the loads of --concurrency.";
  std::vector<std::string> lines(by_load.size());
  std::ranges::transform(by_load, lines.begin(), &Recommendation::text);
  return join(lines, "\n");
}

std::string Verdict::commands() const {
  std::vector<std::string> scripts;
  for (auto advice = by_load.begin(); advice != by_load.end(); ++advice) {
    if (advice->commands.empty() || std::ranges::find(by_load, advice->commands, &Recommendation::commands) != advice)
      continue;
    std::vector<std::string> loads;
    for (const Recommendation& other : by_load) {
      if (other.commands == advice->commands) loads.push_back(std::to_string(other.concurrency));
    }
    scripts.push_back((by_load.size() > 1 ? std::format("## At a concurrency of {}\n", join(loads, ", ")) : "") +
                      advice->commands);
  }
  return join(scripts, "\n\n");
}

}  // namespace draftsmith
