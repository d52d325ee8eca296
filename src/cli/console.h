#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "core/log.h"
#include "core/stop_request.h"
#include "dist/launch.h"
#include "io/hub.h"

namespace draftsmith::cli {

using Arguments = std::span<const std::string>;

// All that a command knows of the process around it.
struct Console {
  std::ostream& out;
  Log& log;
  HubSettings hub;
  std::filesystem::path cache;  // Draftsmith's own
  StopRequest& stop;
  Launch launch;
  bool colour = false;  // whether `out` shows it
};

// `arguments` leaves out the program's name. Returns the exit status.
int run_program(Arguments arguments, const Console& console);

int run_train(Arguments arguments, const Console& console);
int run_prepare(Arguments arguments, const Console& console);
int run_extract(Arguments arguments, const Console& console);
int run_eval(Arguments arguments, const Console& console);
int run_regenerate(Arguments arguments, const Console& console);
int run_export(Arguments arguments, const Console& console);
int run_bench(Arguments arguments, const Console& console);
int run_doctor(Arguments arguments, const Console& console);

}  // namespace draftsmith::cli
