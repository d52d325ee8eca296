#include "eval/server_gap.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace draftsmith {
namespace {

constexpr double kAgreement = 0.03;

// Counts the prompts, and the answers, whose lengths differ between the server and Draftsmith.
struct Mismatches {
  int64_t prompts = 0;
  int64_t answers = 0;
};

Mismatches mismatches_of(const ServerTrial& server, const Trial& ours, std::span<const Prompt> prompts) {
  Mismatches mismatches;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const std::optional<ServerTrial::Usage>& usage = server.answers[i];
    if (!usage) continue;
    if (usage->prompt_tokens != std::ssize(prompts[i].tokens)) ++mismatches.prompts;
    // Servers differ in whether they count the stop token.
    if (std::abs(usage->completion_tokens - std::ssize(ours.answers[i].tokens)) > 1) ++mismatches.answers;
  }
  return mismatches;
}

std::vector<std::string> causes_of(const ServerTrial& server, const Evaluation& evaluation, const Candidate& ours,
                                   const Mismatches& mismatches) {
  std::vector<std::string> causes;
  if (server.includes_other_traffic()) {
    causes.push_back(
        std::format("The server's figure includes {} tokens for other clients. Measure again while it is idle.",
                    server.other_tokens));
  }
  if (server.prompts() < evaluation.prompts())
    causes.push_back(
        std::format("The server answered only {} of the {} prompts.", server.prompts(), evaluation.prompts()));
  if (server.may_draft_more) {
    causes.push_back(
        std::format("The server may not draft {} tokens, since its replies give only a lower bound. Pass its count "
                    "with --draft-tokens, or have it publish its metrics.",
                    ours.trial->draft_tokens));
  }
  if (server.draft_tokens > ours.trial->draft_tokens) {
    causes.push_back(std::format("The server drafts {} tokens, and this drafter was trained for at most {}.",
                                 server.draft_tokens, ours.trial->draft_tokens));
  }
  if (mismatches.prompts > 0) {
    causes.push_back(std::format(
        "The server's count of prompt tokens differs for {} of the prompts, so its chat template or the template's "
        "arguments differ. Pass the same here, with --chat-template or --template-arg.",
        mismatches.prompts));
  }
  if (evaluation.sampling.temperature > 0) {
    causes.push_back(std::format(
        "The drafts were {} here, and the server's may not be: try --drafts {}. The servers also apply top-k, top-p "
        "and the temperature in different orders. If the two agree at --temperature 0, read some of the "
        "server's answers, since its sampler may be at fault.",
        evaluation.samples_drafts ? "sampled" : "greedy", evaluation.samples_drafts ? "greedy" : "sampled"));
  } else if (4 * mismatches.answers > server.prompts() && mismatches.prompts == 0) {
    causes.push_back(std::format(
        "{} of the server's greedy answers have another length, so its target may have other weights, another "
        "adapter or another quantisation.",
        mismatches.answers));
  }
  causes.emplace_back(
      "The server may hold another drafter, or read this one's config differently. Export it again, and serve it by "
      "the printed command with at least the version that it names.");
  causes.emplace_back("The server may have quantised the drafter or its KV cache.");
  return causes;
}

}  // namespace

ServerGap ServerGap::of(const ServerTrial& server, const Evaluation& evaluation, std::span<const Prompt> prompts) {
  const DrafterResult& first = evaluation.results.front();
  const auto alike = std::ranges::lower_bound(first.trials, server.draft_tokens, {}, &Trial::draft_tokens);
  ServerGap gap{.ours = {&first, alike != first.trials.end() ? &*alike : &first.longest()}};
  const AcceptanceStatistics& ours = gap.ours.trial->acceptance;
  gap.difference = server.comparable_length / ours.total.length() - 1;
  // Greedy answers should be the same texts. Sampled ones are other draws, which leaves room for chance.
  double tolerance = kAgreement;
  if (evaluation.sampling.temperature > 0 && ours.interval)
    tolerance = std::max(tolerance, (ours.interval->second - ours.interval->first) / 2 / ours.total.length());
  gap.agrees = std::abs(gap.difference) <= tolerance;
  if (!gap.agrees)
    gap.likely_causes = causes_of(server, evaluation, gap.ours, mismatches_of(server, *gap.ours.trial, prompts));
  return gap;
}

}  // namespace draftsmith
