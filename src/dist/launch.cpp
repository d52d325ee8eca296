#include "dist/launch.h"

#include <format>
#include <sstream>

#include "dist/launcher.h"
#include "dist/modules.h"
#include "io/environment.h"
#include "io/library.h"

namespace draftsmith {

Launch Launch::from_environment() {
  Launch launch{.by_draftsmith = variable({kLaunchVariable})};
  // A Slurm batch script has SLURM_NTASKS too, but only the processes that srun starts have SLURM_STEP_NUM_TASKS.
  const std::string by_others = variable({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}, "0") + " " +
                                variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, "1");
  std::istringstream(launch.by_draftsmith.empty() ? by_others : launch.by_draftsmith) >> launch.rank >> launch.ranks;
  // A shell that srun started keeps the variables of a step whose other tasks do not run this program.
  if (!variable({"SLURM_PTY_PORT"}).empty() && variable({kLaunchVariable, "OMPI_COMM_WORLD_SIZE"}).empty()) return {};
  return launch.ranks > 1 ? launch : Launch{};
}

std::unique_ptr<Rendezvous> Launch::join() const {
  if (ranks == 1) return nullptr;
  if (!by_draftsmith.empty()) return join_launched_ranks(by_draftsmith);
  const Library module = Library::open_module("mpi");
  if (!module) {
    throw UserError("MPI", module.fault(), module.mpi_remedy() + "; on one host, --devices needs none");
  }
  std::unique_ptr<Rendezvous> rendezvous(module.function<decltype(draftsmith_join_mpi)>("draftsmith_join_mpi")());
  if (rendezvous->place().ranks != ranks) {
    throw UserError("MPI",
                    std::format("the launcher started {} ranks, but {} found {}", ranks,
                                module.file_of("MPI_Init_thread").string(), rendezvous->place().ranks),
                    "start the job with that Open MPI's own mpirun, or with `srun --mpi=pmix`");
  }
  return rendezvous;
}

}  // namespace draftsmith
