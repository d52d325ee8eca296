#include "cli/signals.h"

#include <chrono>
#include <csignal>

namespace draftsmith::cli {
namespace {

using Clock = std::chrono::steady_clock;

StopRequest request;
constinit std::atomic<Clock::time_point> first_signal;

void on_signal(int signal) {
  if (!request.made.exchange(true)) first_signal = Clock::now();
  // One Ctrl-C can arrive twice: from the terminal, and from a parent that passes it on.
  const bool insists = signal == SIGINT && first_signal.load() != Clock::time_point() &&
                       Clock::now() - first_signal.load() > std::chrono::seconds(1);
  if (request.heeded && !insists) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

StopRequest& stop_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, on_signal);
  // nohup has asked for it to be ignored.
  if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  // A closed terminal is no reason to lose a run, and a file that may not grow is reported by the write that fails.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  return request;
}

}  // namespace draftsmith::cli
