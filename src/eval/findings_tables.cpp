#include <algorithm>
#include <format>
#include <set>

#include "eval/findings.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

std::string with_interval(const Estimate& estimate, bool shows_sign = false) {
  const auto number = [&](double value) {
    return shows_sign ? std::format("{:+.2f}", value) : std::format("{:.2f}", value);
  };
  if (!estimate.interval) return number(estimate.value);
  return std::format("{} ({} to {})", number(estimate.value), number(estimate.interval->first),
                     number(estimate.interval->second));
}

}  // namespace

TextTable with_a_column_for_each_drafter(std::string corner, const Evaluation& evaluation) {
  TextTable table{{std::move(corner)}};
  for (const DrafterResult& result : evaluation.results) table.header.push_back(result.drafter.name);
  return table;
}

TextTable draft_tokens_table(const Evaluation& evaluation) {
  TextTable table = with_a_column_for_each_drafter("acceptance length with", evaluation);
  std::set<int32_t> counts;
  for (const DrafterResult& result : evaluation.results) {
    for (const Trial& trial : result.trials) counts.insert(trial.draft_tokens);
  }
  for (const int32_t count : counts) {
    for (size_t column = 1; const DrafterResult& result : evaluation.results) {
      if (const Trial* trial = result.with(count)) {
        table.set(counted(count, "draft token"), column,
                  with_interval({trial->acceptance.total.length(), trial->acceptance.interval}));
      }
      ++column;
    }
  }
  return table;
}

TextTable comparison_table(const Evaluation& evaluation) {
  TextTable table{{"acceptance length on the same prompts", "difference"}};
  for (const auto& [first, second, difference] : compare_lengths(evaluation))
    table.rows.push_back(
        {std::format("{}, less {}", first.to_text(), second.to_text()), with_interval(difference, true)});
  return table;
}

TextTable slice_table(const Evaluation& evaluation) {
  constexpr size_t kMaxShown = 20;
  // A long name keeps its end, which is where a path differs from its neighbours.
  constexpr size_t kMaxNameBytes = 60;
  TextTable table = with_a_column_for_each_drafter("acceptance length by slice", evaluation);
  for (const auto& [kind, member] :
       {std::pair<std::string, std::vector<Slice> DrafterResult::*>{"part", &DrafterResult::by_part},
        {"source", &DrafterResult::by_source},
        {evaluation.field, &DrafterResult::by_field}}) {
    for (size_t column = 1; const DrafterResult& result : evaluation.results) {
      const std::vector<Slice>& slices = result.*member;
      // A single slice only repeats the total.
      const size_t shown = slices.size() > 1 || member == &DrafterResult::by_field ? slices.size() : 0;
      for (const Slice& slice : std::span(slices).first(std::min(shown, kMaxShown))) {
        table.set(std::format("{}: {}", kind, end_of(slice.name, kMaxNameBytes)), column,
                  std::format("{} in {}", with_interval(slice.length), counted(slice.passes, "pass")));
      }
      if (shown > kMaxShown) table.set(kind + ": others", column, std::format("{} more in --json", shown - kMaxShown));
      ++column;
    }
  }
  return table;
}

TextTable load_table(const Evaluation& evaluation) {
  TextTable table{{"tokens/s (and speed-up) at a concurrency of"}};
  for (const int64_t concurrency : evaluation.loads) table.header.push_back(std::to_string(concurrency));
  for (size_t column = 1; const int64_t concurrency : evaluation.loads) {
    for (const Candidate& candidate : candidates_at(evaluation, concurrency)) {
      const std::optional<Estimate> ratio = speed_up(evaluation, candidate, concurrency);
      table.set(candidate.to_text(), column,
                std::format("{:.1f}{}", candidate.trial->tokens_per_second_at(concurrency),
                            ratio ? std::format(" ({:.2f})", ratio->value) : ""));
    }
    ++column;
  }
  return table;
}

std::string method_sentence(const Evaluation& evaluation) {
  if (evaluation.first_choice_share) {
    return std::format(
        "prefills of {} from the data, {} on {}; this holds only for the target's own answers, and {:.0f}% of these "
        "answers' tokens are its first choice",
        counted(evaluation.prompts(), "answer"), evaluation.precision, evaluation.device,
        100 * *evaluation.first_choice_share);
  }
  return std::format("{}, {}{}, batch {}, {} on {}", counted(evaluation.prompts(), "prompt"),
                     evaluation.sampling.to_text(), evaluation.samples_drafts ? ", sampled drafts" : "",
                     evaluation.batch, evaluation.precision, evaluation.device);
}

std::vector<std::string> server_sentences(const ServerTrial& server, const ServerGap* gap) {
  const ServerCounters& counters = server.counters;
  std::vector sentences{
      std::format("{} has an acceptance length of {:.3f} with {}{}, in {:.0f} passes for {}, by its {}. "
                  "It gave {:.1f} tokens/s, prefills included.",
                  counters.server, counters.acceptance_length(), server.may_draft_more ? "at least " : "",
                  counted(server.draft_tokens, "draft token"), counters.passes, counted(server.prompts(), "prompt"),
                  server.is_from_replies ? "replies" : "metrics", server.tokens_per_second)};
  if (server.other_tokens > 0) {
    sentences.push_back(
        std::format("The server also generated {} tokens for other clients meanwhile, which {}.", server.other_tokens,
                    server.includes_other_traffic() ? "that acceptance length includes"
                                                    : "slowed it, but are not in that acceptance length"));
  }
  if (gap == nullptr) return sentences;
  sentences.push_back(std::format("Here {} has {:.3f}. Counted in the same way, the server's differs by {:+.1f}%. {}",
                                  gap->ours.to_text(), gap->ours.trial->acceptance.total.length(),
                                  100 * gap->difference,
                                  gap->agrees ? "The two agree." : "These are the likely causes:"));
  return sentences;
}

}  // namespace draftsmith
