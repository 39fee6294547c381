#include "comm/mpi_session.hpp"

#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "base/log.hpp"
#include "base/units.hpp"

namespace skerry {
namespace {

std::optional<int64_t> environment_number(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : parse_integer(text);
}

struct Launcher {
  const char* task_count;
  const char* task_number;
};

// Innermost first. Under mpirun, Slurm's variables describe mpirun's daemons and not the ranks.
std::optional<Launcher> find_launcher() {
  constexpr std::array<Launcher, 3> launchers{{{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                               {"PMI_SIZE", "PMI_RANK"},
                                               {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}};
  for (const Launcher& launcher : launchers) {
    if (environment_number(launcher.task_count)) return launcher;
  }
  return std::nullopt;
}

int64_t launcher_task_count() {
  const auto launcher = find_launcher();
  return launcher ? environment_number(launcher->task_count).value_or(1) : 1;
}

bool on_one_host() {
  if (const auto here = environment_number("OMPI_COMM_WORLD_LOCAL_SIZE"))
    return *here == launcher_task_count();
  return !find_launcher() && std::getenv("PMIX_RANK") == nullptr;
}

// None of these replaces a setting of the user's.
void choose_open_mpi_defaults() {
  // Spinning makes a collective a thousand times slower where ranks share a core.
  ::setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
  // Probing for network hardware takes a second, and shared memory needs none.
  if (on_one_host() && std::getenv("OMPI_MCA_pml") == nullptr && std::getenv("OMPI_MCA_btl") == nullptr) {
    ::setenv("OMPI_MCA_pml", "ob1", 0);
    ::setenv("OMPI_MCA_btl", "^tcp,ofi,uct,openib,usnic", 0);
  }
  // Its files in /dev/shm are named by 16 bits of a hash, so two jobs on one host can come to share them, and
  // a job with no launcher leaves its file behind. System V's segments have no name, and end with the job.
  ::setenv("OMPI_MCA_shmem_sysv_priority", "60", 0);
  // These add up within each host first, so a sum's last bits would depend on how the ranks lie on the hosts.
  for (const char* name :
       {"OMPI_MCA_coll_han_priority", "OMPI_MCA_coll_acoll_priority", "OMPI_MCA_coll_xhc_priority",
        "OMPI_MCA_coll_hcoll_enable", "OMPI_MCA_coll_ucc_enable"}) {
    ::setenv(name, "0", 0);
  }
  // Open MPI 4 would start a daemon for a process that has no launcher.
  ::setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
}

}  // namespace

MpiSession::MpiSession() {
  choose_open_mpi_defaults();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
}

MpiSession::~MpiSession() {
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version(text.data());
  return version.substr(0, version.find_first_of(",\n"));
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

void abort_job(const Error& error) {
  show_error(error.what());
  MPI_Abort(MPI_COMM_WORLD, static_cast<int>(error.code()));
  std::_Exit(static_cast<int>(error.code()));
}

void require_whole_world(int world_size) {
  const int64_t tasks = launcher_task_count();
  if (tasks > 1 && tasks != world_size) {
    throw InputError("the launcher started ", tasks, " tasks, but MPI's world has ", world_size,
                     ", so each would train alone; use 'srun --mpi=pmix', or the mpirun of ", mpi_version());
  }
}

int launcher_task() {
  const auto launcher = find_launcher();
  return static_cast<int>(environment_number(launcher ? launcher->task_number : "PMIX_RANK").value_or(0));
}

}  // namespace skerry
