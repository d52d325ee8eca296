#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/eval.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kEvalUsage{
    "eval", "Answer each row's last question with real speculative decoding, and say which drafter to serve, and how.",
    R"(  Measure a drafter against plain decoding, and against the target's MTP head if it has one:
    draftsmith eval --target Qwen/Qwen3.6-27B --drafter run/drafter --data test.jsonl
  Choose the number of draft tokens for each load, at your temperature:
    draftsmith eval --target Qwen/Qwen3.6-27B --drafter run/drafter --data test.jsonl --sample 200 --batch 32 \
      --temperature 0.7 --draft-tokens 3 7 15 --concurrency 1 8 32 --report eval.html
  Measure a running server:
    draftsmith eval --endpoint http://127.0.0.1:8000/v1 --data test.jsonl
)",
    "target drafter data draft-tokens concurrency temperature report endpoint"};

}  // namespace

int run_eval(Arguments arguments, const Console& console) {
  EvalSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kEvalUsage, table, arguments, console.out);
  if (!output || console.launch.rank > 0) return 0;
  const EvalOutput findings = evaluate(settings, console);
  if (output->json) {
    console.print_json(Json::parse(findings.json));
  } else {
    console.print(findings.text);
  }
  return 0;
}

}  // namespace draftsmith::cli
