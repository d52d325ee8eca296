#include <unistd.h>

#include <iostream>
#include <vector>

#include "cli/console.h"
#include "io/environment.h"

int main(int argc, char** argv) {
  draftsmith::Log log(std::cerr, isatty(STDERR_FILENO) != 0);
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return draftsmith::cli::run_program(
      arguments, {std::cout, log, draftsmith::HubSettings::from_environment(),
                  draftsmith::path_variable({"DRAFTSMITH_CACHE"}, draftsmith::user_cache_folder() / "draftsmith")});
}
