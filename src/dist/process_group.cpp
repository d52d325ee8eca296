#include "dist/process_group.h"

#include <format>
#include <random>

#include "dist/modules.h"
#include "io/files.h"
#include "io/host.h"
#include "io/library.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

// Each job gets a new folder name, so that no rank mistakes an earlier job's reports, or a folder local to its host,
// for this job's.
fs::path make_shared_folder(Rendezvous& rendezvous, const fs::path& parent) {
  std::string name;
  if (rendezvous.place().rank == 0) {
    name = std::format("{:08x}", std::random_device()());
    std::error_code ignored;
    fs::remove_all(parent, ignored);
    fs::create_directories(parent / name);
  }
  const fs::path folder = parent / rendezvous.broadcast(name);
  // A network file system may cache an earlier listing for a minute.
  for (int tries = is_present(parent.parent_path()) ? 65 : 3; tries > 0 && !is_present(folder); --tries)
    std::this_thread::sleep_for(std::chrono::seconds(1));
  if (!is_present(folder)) {
    throw UserError(
        parent.parent_path().string(),
        std::format("on {}, rank {} does not see what rank 0 wrote there", host_name(), rendezvous.place().rank),
        "put --out on a file system that all hosts share");
  }
  return folder;
}

std::unique_ptr<Transport> connect(Device& device, Rendezvous& rendezvous) {
  if (const std::string kind = device.is_gpu() ? "a GPU" : "the CPU"; rendezvous.broadcast(kind) != kind) {
    throw UserError("--device", std::format("this rank has {}, and rank 0 has not", kind),
                    "pass --device cuda, which says why a GPU cannot be used");
  }
  if (!device.is_gpu()) return rendezvous.connect_cpus();
  const Library module = Library::open_module("nccl");
  if (!module) throw UserError("NCCL", module.fault(), module.cuda_remedy());
  return std::unique_ptr<Transport>(
      module.function<decltype(draftsmith_connect_nccl)>("draftsmith_connect_nccl")(device, rendezvous));
}

}  // namespace

ProcessGroup::ProcessGroup(Device& device, Rendezvous* rendezvous, const Settings& settings, Log& log,
                           StopRequest& stop)
    : device_(device), rendezvous_(rendezvous) {
  if (rendezvous == nullptr) {
    world_.emplace(device);
    return;
  }
  const Rendezvous::Place place = rendezvous->place();
  folder_ = make_shared_folder(*rendezvous, settings.folder / ".ranks");
  watchdog_.emplace(Watchdog::Settings{folder_, place.rank, place.ranks, settings.timeout_seconds}, log, stop);
  run([&] {
    enter("connecting", Watchdog::Pace::kAny);
    std::unique_ptr<Transport> transport;
    watchdog_->wait_for_others([&] { transport = connect(device, *rendezvous); });
    world_.emplace(device, std::move(transport), *watchdog_, place.rank, place.ranks);
  });
  device.observe([this](std::string_view, double) { watchdog_->note_progress(); });
}

void ProcessGroup::enter(std::string phase, Watchdog::Pace pace) {
  if (watchdog_) watchdog_->enter(std::move(phase), pace);
}

void ProcessGroup::run(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    if (!watchdog_) throw;
    const Failure failure = current_failure();
    const int rank = rendezvous_->place().rank;
    end_early(failure.status,
              rank == 0 ? failure.message : std::format("rank {} on {}: {}", rank, host_name(), failure.message));
  }
}

void ProcessGroup::finish() {
  if (!watchdog_) return;
  run([&] {
    world_->barrier();
    // The second barrier keeps any rank from exiting before every watchdog has stopped.
    watchdog_->stop_monitoring();
    world_->barrier();
  });
  device_.observe({});
  world_.reset();
  rendezvous_->finish();
  std::error_code ignored;
  if (rendezvous_->place().rank == 0) fs::remove_all(folder_.parent_path(), ignored);
}

void ProcessGroup::end_early(int status, const std::string& message) {
  if (watchdog_) watchdog_->end_job(status, message);
}

}  // namespace draftsmith
