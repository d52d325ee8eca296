#include <array>
#include <format>
#include <ostream>

#include "cli/console.h"
#include "core/error.h"

namespace draftsmith::cli {
namespace {

constexpr std::string_view kUsage = R"(Draftsmith trains DFlash drafters for speculative decoding.

Usage: draftsmith COMMAND [FLAGS]

Commands:
  distill        Go from logs or prompts to a measured drafter, with the commands below
  regenerate     Rewrite the answers in conversations with the target's own
  prepare        Show how conversations will be read, and keep their tokens
  extract        Store the target's hidden states, to train without the target
  train          Train a drafter for a target model on conversations
  eval           Measure drafters in real speculative decoding
  export         Write a drafter in the format that a server loads
  doctor         Check this machine, and say how to mend what is wrong
  bench step     Time a training step on random weights
  bench kernels  Time the step's main kernels, one layer each
  bench decode   Time plain, speculative and batched decoding

Examples:
  draftsmith distill --target HuggingFaceTB/SmolLM2-135M-Instruct --data chat.jsonl --out run
  draftsmith distill --target Qwen/Qwen3.6-27B --data logs/ --out run --devices all --hours 8
  draftsmith doctor

`draftsmith COMMAND --help` lists a command's main flags, and `draftsmith --version` the version.
)";

struct Command {
  std::string_view name;
  int (*run)(Arguments arguments, const Console& console);
};

constexpr std::array kCommands{
    Command{"distill", run_distill}, Command{"regenerate", run_regenerate}, Command{"prepare", run_prepare},
    Command{"extract", run_extract}, Command{"train", run_train},           Command{"eval", run_eval},
    Command{"export", run_export},   Command{"doctor", run_doctor},         Command{"bench", run_bench},
};

int dispatch(Arguments arguments, const Console& console) {
  const std::string command = arguments.empty() ? "--help" : arguments.front();
  for (const auto& [name, run] : kCommands) {
    if (command == name) return run(arguments.subspan(1), console);
  }
  if (command == "--version") {
    console.out << "draftsmith " DRAFTSMITH_VERSION "\n";
  } else if (command == "--help" || command == "--help-all" || command == "-h" || command == "help") {
    console.out << kUsage;
  } else {
    throw UserError("draftsmith", std::format("'{}' is not a command", command), "see `draftsmith --help`");
  }
  return 0;
}

}  // namespace

int run_program(Arguments arguments, const Console& console) try {
  const int status = dispatch(arguments, console);
  if (console.out.flush()) return status;
  throw UserError("standard output", "cannot be written, so the printed result is lost",
                  "send it to a file on a disk with free space, or to a program that reads all of it");
} catch (const std::exception&) {
  const Failure failure = current_failure();
  console.log.error(failure.message);
  return failure.status;
}

}  // namespace draftsmith::cli
