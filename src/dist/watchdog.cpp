#include "dist/watchdog.h"

#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <format>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/stopwatch.h"
#include "io/files.h"
#include "io/host.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

// Rounds are short, because mpirun kills the surviving ranks one second after a rank dies.
constexpr std::chrono::duration<double> kRound(0.2);
constexpr std::string_view kResume = "run the same command again to resume from the last checkpoint";

fs::path file_of(const Watchdog::Settings& settings, int rank, std::string_view kind) {
  return settings.folder / std::format("{}.{}", rank, kind);
}

bool is_locked(const fs::path& file) try {
  return flock(Descriptor(file, O_RDONLY).get(), LOCK_SH | LOCK_NB) != 0;
} catch (const UserError&) {
  return false;
}

}  // namespace

Watchdog::Watchdog(Settings settings, Log& log, StopRequest& stop)
    : settings_(std::move(settings)),
      timeout_rounds_(std::lround(settings_.timeout_seconds / kRound.count())),
      log_(log),
      stop_(stop),
      life_(file_of(settings_, settings_.rank, "life"), O_RDWR | O_CREAT) {
  flock(life_.get(), LOCK_EX);
  thread_ = std::jthread([this](const std::stop_token& token) { monitor(token); });
}

void Watchdog::enter(std::string phase, Pace pace) {
  const std::scoped_lock lock(mutex_);
  phase_ = std::move(phase);
  pace_ = pace;
  note_progress();
}

void Watchdog::wait_for_others(const std::function<void()>& wait) {
  const Stopwatch watch;
  note_progress();
  waiting_ = true;
  try {
    wait();
  } catch (const std::exception&) {
    // A link usually breaks because a rank has died. The pause lets the watchdog report that death instead.
    std::this_thread::sleep_for(4 * kRound);
    throw;
  }
  note_progress();
  waiting_ = false;
  seconds_waited_ += watch.seconds();
}

void Watchdog::end_job(int status, const std::string& message) {
  // Creating a symbolic link is atomic on network file systems too, and needs no disk space.
  std::error_code error;
  fs::create_symlink(std::to_string(status), settings_.folder / "ended", error);
  const std::scoped_lock lock(mutex_);
  if (error != std::errc::file_exists) {
    log_.error(message);
  } else {
    // A launcher kills every rank once one has exited, and the first rank to fail may not have printed its message yet.
    std::this_thread::sleep_for(kRound);
  }
  // Nothing is torn down, since a GPU that waits for another rank would never be freed.
  _exit(status);
}

void Watchdog::monitor(const std::stop_token& stop) {
  Report own{.who = std::format("process {} on {}", getpid(), host_name())};
  for (int64_t progress = 0; !stop.stop_requested(); std::this_thread::sleep_for(kRound)) {
    std::error_code running;
    if (const std::string status = fs::read_symlink(settings_.folder / "ended", running); !running)
      end_job(std::stoi(status), "");
    if (stop_.requested) std::ofstream(settings_.folder / "stop").flush();
    if (settings_.rank == 0 && is_present(settings_.folder / "stop")) stop_.requested = true;

    std::unique_lock lock(mutex_);
    own.phase = phase_;
    const Pace pace = pace_;
    lock.unlock();
    ++own.round;
    own.waiting = waiting_;
    const int64_t earlier = std::exchange(progress, progress_);
    own.idle_rounds = progress == earlier ? own.idle_rounds + 1 : 0;
    publish(own);
    check_next_rank();
    check_own_progress(own, pace);
  }
}

void Watchdog::check_own_progress(const Report& own, Pace pace) {
  if (own.idle_rounds < timeout_rounds_) return;
  if (!own.waiting && pace == Pace::kSteady)
    blame(settings_.rank, own, std::format("made no progress for {} s", settings_.timeout_seconds));
  if (!own.waiting || settings_.rank != 0) return;
  for (int rank = 1; rank < settings_.ranks; ++rank) {
    // The margin lets a rank that fell silent while it waited be blamed first.
    const Report other = report_of(rank);
    if (!other.waiting || other.idle_rounds < timeout_rounds_ + 5) return;
  }
  end_job(2, std::format("error: all {} ranks have waited for each other for {} s while {}\n  remedy: check the links "
                         "between the GPUs and between the hosts (NCCL_DEBUG=WARN, NCCL_P2P_DISABLE=1), then {}",
                         settings_.ranks, settings_.timeout_seconds, own.phase, kResume));
}

void Watchdog::check_next_rank() {
  const int rank = (settings_.rank + 1) % settings_.ranks;
  const bool locked = is_locked(file_of(settings_, rank, "life"));
  const Report report = report_of(rank);
  next_silent_rounds_ = report.round > next_.round ? 0 : next_silent_rounds_ + 1;
  if (report.round > next_.round) next_ = report;
  // On some file systems a lock is not visible to other hosts. A dead rank then shows only as silence.
  if (next_lock_seen_ && !locked) blame(rank, next_, "died");
  next_lock_seen_ = next_lock_seen_ || locked;
  if (next_silent_rounds_ >= timeout_rounds_)
    blame(rank, next_, std::format("gave no sign of life for {} s", settings_.timeout_seconds));
}

void Watchdog::blame(int rank, const Report& report, std::string_view fault) {
  end_job(2, std::format(
                 "error: rank {}{} {} while {}\n  remedy: look at that host's system log and at nvidia-smi, or raise "
                 "--rank-timeout if it is only slow; {}",
                 rank, report.who.empty() ? "" : std::format(" ({})", report.who), fault, report.phase, kResume));
}

// The report is overwritten in place, which works on a full disk. Closing the file makes it visible to other hosts.
void Watchdog::publish(const Report& report) const try {
  std::ostringstream line;
  line << report.round << ' ' << report.idle_rounds << ' ' << report.waiting << ' ' << std::quoted(report.who) << ' '
       << std::quoted(report.phase) << '\n';
  Descriptor(file_of(settings_, settings_.rank, "report"), O_WRONLY | O_CREAT)
      .write_at(0, std::as_bytes(std::span(line.view())));
} catch (const UserError&) {  // NOLINT(bugprone-empty-catch): another rank reports a silence that lasts
}

Watchdog::Report Watchdog::report_of(int rank) const {
  Report report;
  std::ifstream in(file_of(settings_, rank, "report"));
  in >> report.round >> report.idle_rounds >> report.waiting >> std::quoted(report.who) >> std::quoted(report.phase);
  return in ? report : Report{};
}

}  // namespace draftsmith
