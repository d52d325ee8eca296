#include <fcntl.h>
#include <unistd.h>

#include <iostream>
#include <vector>

#include "cli/console.h"
#include "cli/signals.h"
#include "io/environment.h"

int main(int argc, char** argv) {
  using namespace draftsmith;
  // A closed standard descriptor would be given to the next file that is opened, and messages would then overwrite it.
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  using enum Log::Style;
  Log log(std::cerr, variable({"DRAFTSMITH_LOG"}) == "json" ? kJson : isatty(STDERR_FILENO) != 0 ? kTerminal : kPlain);
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool colour =
      variable({"NO_COLOR"}).empty() && (isatty(STDOUT_FILENO) != 0 || !variable({"FORCE_COLOR"}).empty());
  return cli::run_program(arguments, {{log, HubSettings::from_environment(),
                                       path_variable({"DRAFTSMITH_CACHE"}, user_cache_folder() / "draftsmith"),
                                       cli::stop_on_signals(), Launch::from_environment()},
                                      std::cout,
                                      colour});
}
