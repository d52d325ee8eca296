#include <filesystem>
#include <format>
#include <ostream>

#include "cli/console.h"
#include "core/error.h"

namespace draftsmith::cli {
namespace {

constexpr std::string_view kUsage = R"(Draftsmith trains DFlash drafters for speculative decoding.

Usage: draftsmith COMMAND [FLAGS]

Commands:
  train          Train a drafter for a target model on conversations
  bench step     Time a training step on random weights
  bench kernels  Time the step's main kernels, one layer each

Example:
  draftsmith train --target HuggingFaceTB/SmolLM2-135M-Instruct --data chat.jsonl --out run

`draftsmith COMMAND --help` lists a command's flags.
)";

void dispatch(Arguments arguments, const Console& console) {
  const std::string command = arguments.empty() ? "--help" : arguments.front();
  if (command == "train") {
    run_train(arguments.subspan(1), console);
  } else if (command == "bench") {
    run_bench(arguments.subspan(1), console);
  } else if (command == "--version") {
    console.out << "draftsmith " DRAFTSMITH_VERSION "\n";
  } else if (command == "--help" || command == "-h" || command == "help") {
    console.out << kUsage;
  } else {
    throw UserError("draftsmith", std::format("'{}' is not a command", command), "see `draftsmith --help`");
  }
}

}  // namespace

int run_program(Arguments arguments, const Console& console) {
  try {
    dispatch(arguments, console);
    return 0;
  } catch (const UserError& error) {
    console.log.info(std::format("error: {}", error.what()));
    return 2;
  } catch (const std::filesystem::filesystem_error& error) {
    console.log.info(std::format("error: {}: {}\n  remedy: check the path and its permissions", error.path1().string(),
                                 error.code().message()));
    return 2;
  } catch (const std::exception& error) {
    console.log.info(std::format("internal error: {}", error.what()));
    return 1;
  }
}

}  // namespace draftsmith::cli
