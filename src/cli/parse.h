#pragma once

#include "cli/console.h"
#include "job/settings.h"

namespace draftsmith::cli {

// Holds the text of a command's help, apart from its settings.
struct Usage {
  enum class Config : uint8_t {
    kNone,
    kRead,
    // The command skips the keys that only `train` has, so that one file serves all the steps of a job.
    kSharedWithTrain,
  };

  std::string_view command;
  std::string_view summary;
  std::string_view examples;
  std::string_view main_flags;    // those that --help shows, separated by spaces
  Config config = Config::kRead;  // how the command takes --config
};

// Holds the output options that every command takes.
struct Output {
  bool json = false;
  std::filesystem::path config_file;  // the file that --config named, which no output may replace
};

// Fills the table's fields from the arguments and from any --config file. Returns nothing if it has printed the help
// instead. Throws UserError for a bad argument.
std::optional<Output> parse(const Usage& usage, SettingTable& table, Arguments arguments, std::ostream& out);

// Parses the arguments of `train` as parse() does, and then applies --recipe.
std::optional<Output> parse_train(TrainSettings& settings, Arguments arguments, const Console& console);

}  // namespace draftsmith::cli
