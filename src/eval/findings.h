#pragma once

#include "core/json.h"
#include "eval/server_gap.h"
#include "eval/verdict.h"
#include "report/text_table.h"

// These functions present what `eval` found. Each form is in a file of its own.
namespace draftsmith {

// Holds pointers to whatever was measured. The verdict comes with the evaluation, and the gap with both measurements.
struct EvalFindings {
  const Evaluation* evaluation = nullptr;
  const Verdict* verdict = nullptr;
  const ServerTrial* server = nullptr;
  const ServerGap* gap = nullptr;
};

TextTable with_a_column_for_each_drafter(std::string corner, const Evaluation& evaluation);

// The terminal and the page show the same tables. A table with nothing to say has no rows.
TextTable draft_tokens_table(const Evaluation& evaluation);
TextTable comparison_table(const Evaluation& evaluation);
TextTable slice_table(const Evaluation& evaluation);
TextTable load_table(const Evaluation& evaluation);
std::string method_sentence(const Evaluation& evaluation);
std::vector<std::string> server_sentences(const ServerTrial& server, const ServerGap* gap);
inline constexpr std::string_view kServersDiffer =
    "These speeds are of Draftsmith's own engine. A server has other kernels and overheads, so confirm them there.";

std::string findings_text(const EvalFindings& findings);
Json findings_json(const EvalFindings& findings);

inline constexpr std::string_view kEvalPageTitle = "Speculative decoding for ";
struct ExampleTexts {
  std::span<const Prompt> prompts;
  const Tokenizer& tokenizer;
};
// The findings must have a verdict. Without `examples`, the page holds no prompt and no answer.
std::string findings_page(const EvalFindings& findings, const std::string& target, const ExampleTexts* examples);

}  // namespace draftsmith
