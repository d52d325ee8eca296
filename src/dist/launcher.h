#pragma once

#include <span>
#include <string>

#include "core/log.h"
#include "core/stop_request.h"
#include "dist/transport.h"

// Ranks on one host, with no MPI.
namespace draftsmith {

// Runs `command` once for each rank and returns the job's exit status. Passes on a stop. Once a rank has failed, the
// others have three seconds to leave, and none outlives this process.
int launch_ranks(std::span<const std::string> command, int ranks, StopRequest& stop, Log& log);

// The variable through which a launched rank learns its place, and its side of the rendezvous.
inline constexpr const char* kLaunchVariable = "DRAFTSMITH_RANK";
std::unique_ptr<Rendezvous> join_launched_ranks(const std::string& value);

}  // namespace draftsmith
