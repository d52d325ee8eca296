#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "distill/distill.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kDistillUsage{
    "distill",
    "Make a drafter from logs or prompts: get the target's own answers, train, measure, and say how to serve it.",
    R"(  After a stop or a crash, the same command resumes:
    draftsmith distill --target Qwen/Qwen3.6-27B --data logs/ --out run
  Use every GPU for eight hours, and export for llama.cpp:
    draftsmith distill --target Qwen/Qwen3.6-27B --data logs/ --out run --devices all --hours 8 --server llama.cpp
)",
    "target data out hours server devices endpoint init dry-run"};

}  // namespace

int run_distill(Arguments arguments, const Console& console) {
  DistillSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kDistillUsage, table, arguments, console.out);
  if (!output || console.launch.rank > 0) return 0;
  const ParseFlags parse_flags = [&](const std::string& command, SettingTable& flags, Arguments words) {
    parse({.command = command}, flags, words, console.out);
  };
  const DistillOutput result = distill({settings, table, parse_flags, console});
  if (!result.text.empty()) output->json ? console.log.info(result.text) : console.print(result.text);
  if (output->json && !result.json.empty()) console.print_json(Json::parse(result.json));
  return result.status;
}

}  // namespace draftsmith::cli
