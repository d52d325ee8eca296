#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "commands/context.h"
#include "core/json.h"

namespace draftsmith::cli {

using Arguments = std::span<const std::string>;

// Adds to a command's context the stream on which the program prints its result.
struct Console : CommandContext {
  std::ostream& out;
  bool colour = false;  // whether `out` can show colour

  // Both print a line with its control characters escaped, since results quote users' text.
  void print(std::string_view text) const;
  void print_json(const Json& json) const;
};

// Runs the command line and returns the exit status. `arguments` leaves out the program's name.
int run_program(Arguments arguments, const Console& console);

int run_distill(Arguments arguments, const Console& console);
int run_train(Arguments arguments, const Console& console);
int run_prepare(Arguments arguments, const Console& console);
int run_extract(Arguments arguments, const Console& console);
int run_eval(Arguments arguments, const Console& console);
int run_regenerate(Arguments arguments, const Console& console);
int run_export(Arguments arguments, const Console& console);
int run_bench(Arguments arguments, const Console& console);
int run_doctor(Arguments arguments, const Console& console);

}  // namespace draftsmith::cli
