#pragma once

#include <optional>

#include "dist/group.h"

namespace draftsmith {

// All the ranks of a job, connected and watched; or one process alone, for which none of this does anything.
class Team {
 public:
  struct Settings {
    std::filesystem::path folder;  // which every rank sees, and the leader has locked
    double timeout_seconds = 0;
  };

  // `rendezvous` is null when alone.
  Team(Device& device, Rendezvous* rendezvous, const Settings& settings, Log& log, StopRequest& stop);

  Group& everyone() { return *everyone_; }
  int ranks_on_host() const { return rendezvous_ != nullptr ? rendezvous_->place().ranks_on_host : 1; }
  void enter(std::string phase, Watch::Pace pace);
  double seconds_waited() const { return watch_ ? watch_->seconds_waited() : 0; }

  // With other ranks, a failure of `work` is reported here and ends every process.
  void run(const std::function<void()>& work);
  // Collective, once every other group is gone.
  void finish();
  // Ends every rank, if there are others. Those may be waiting for this one.
  void end_early(int status, const std::string& message);

 private:
  Device& device_;
  Rendezvous* rendezvous_;
  std::filesystem::path folder_;
  std::optional<Watch> watch_;
  std::optional<Group> everyone_;
};

}  // namespace draftsmith
