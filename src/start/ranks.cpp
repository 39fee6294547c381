#include "start/ranks.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>

#include "skerry/error.hpp"

namespace skerry {
namespace {

constexpr int interrupts_to_kill = 3;
constexpr const char* code_variable = "SKERRY_CODE_FILE";

bool has_any(const Words& arguments, const Words& wanted) {
  return std::ranges::find_first_of(arguments, wanted) != arguments.end();
}

// A notebook's PATH may lack it, and another MPI's may come first.
std::string mpirun_of(const std::filesystem::path& mpi_library) {
  const std::filesystem::path beside = mpi_library.parent_path() / "../bin/mpirun";
  return ::access(beside.c_str(), X_OK) == 0 ? beside.string() : "mpirun";
}

// It gets a session of its own, since mpirun would kill its ranks on the terminal's Ctrl-C.
pid_t spawn(Words command, int if_orphaned) {
  const pid_t child = ::fork();
  if (child < 0) throw RunError("cannot start mpirun: ", std::strerror(errno));
  if (child > 0) return child;
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, if_orphaned);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  ::execvp(argv[0], argv.data());
  throw InputError("cannot start ", command[0], " (", std::strerror(errno),
                   "); put it on PATH, or use one rank and set run.nodes");
}

sigset_t hold_signals() {
  sigset_t held;
  sigemptyset(&held);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&held, number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&held, SIGHUP);  // unless under nohup
  if (sigismember(&held, SIGHUP) == 1) std::signal(SIGHUP, SIG_DFL);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &held, nullptr);
  return held;
}

// Only USR1 makes mpirun wait for a checkpoint. It is repeated, since mpirun drops one that comes before its
// ranks have started.
int supervise(pid_t mpirun, const sigset_t& held, int stop_signal) {
  int interrupts = 0;
  int first_signal = 0;
  int status = 0;
  timespec pause{.tv_sec = 1, .tv_nsec = 0};
  while (::waitpid(mpirun, &status, WNOHANG) == 0) {
    const int number = ::sigtimedwait(&held, nullptr, &pause);
    if (number == SIGCHLD || (number < 0 && first_signal == 0)) continue;
    if (number == SIGINT && ++interrupts == 1 && stop_signal == SIGUSR1)
      std::cerr << "\nskerry: saving a checkpoint. Press Ctrl-C twice more to end without it.\n";
    const bool insists = interrupts >= interrupts_to_kill || (number == SIGTERM && first_signal != 0);
    if (number < 0) pause.tv_sec *= 2;
    if (first_signal == 0) first_signal = number;
    if (insists) stop_signal = SIGTERM;
    if (number > 0 || stop_signal == SIGUSR1) ::kill(mpirun, stop_signal);
  }
  if (first_signal != 0 && (stop_signal == SIGTERM || WIFSIGNALED(status))) return 128 + first_signal;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

int take_ranks(Words& arguments) {
  const auto is_flag = [](const std::string& word) {
    return word == "--ranks" || word.starts_with("--ranks=");
  };
  const auto flag = std::ranges::find_if(arguments, is_flag);
  if (flag == arguments.end()) return 1;
  const bool is_apart = *flag == "--ranks" && flag + 1 != arguments.end();
  const std::string text = is_apart ? flag[1] : flag->substr(std::min(flag->size(), std::strlen("--ranks=")));
  arguments.erase(flag, flag + (is_apart ? 2 : 1));

  int ranks = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), ranks);
  if (error != std::errc() || *end != '\0' || ranks < 1)
    throw InputError("--ranks must be a whole number from 1, got '", text, "'");
  if (std::ranges::any_of(arguments, is_flag)) throw InputError("--ranks is given twice; leave one out");
  if (!has_any(arguments, {"train", "sweep", "check", "doctor", "eval", "calibrate", "serve"}))
    throw InputError("--ranks goes with train, sweep, check, doctor, eval and calibrate only");
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || (tasks != nullptr && std::string_view(tasks) != "1"))
    throw InputError(
        "--ranks starts the ranks itself, so leave out either it or the mpirun or srun before it");
  return ranks;
}

int run_ranks(int ranks, const std::filesystem::path& mpi_library, const Words& self,
              const Words& arguments) {
  // Unbound ranks share out the cores themselves. mpirun would give each a single one.
  Words command{mpirun_of(mpi_library), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np",
                concat(ranks)};
  command.insert(command.end(), self.begin(), self.end());
  command.insert(command.end(), arguments.begin(), arguments.end());
  const int stop_signal = has_any(arguments, {"train", "sweep", "serve"}) ? SIGUSR1 : SIGTERM;
  const sigset_t held = hold_signals();
  std::error_code unusable;
  std::string file = std::filesystem::temp_directory_path(unusable) / "skerry-code-XXXXXX";
  if (::close(::mkstemp(file.data())) == 0) ::setenv(code_variable, file.c_str(), 1);
  int code = supervise(spawn(std::move(command), stop_signal), held, stop_signal);
  if (int reported = 0; code == 0 && std::ifstream(file) >> reported) code = reported;
  std::filesystem::remove(file, unusable);
  return code;
}

int run_as_rank(const std::function<int()>& program) {
  const char* named = std::getenv(code_variable);
  const std::string file = named == nullptr ? "" : named;
  ::unsetenv(code_variable);  // it is not for the programs that a plug-in starts
  const int code = program();
  if (code == 0) return 0;
  std::fstream stream(file, std::ios::in | std::ios::out);  // on another host, there is no such file
  return stream << code << '\n' << std::flush ? 0 : code;
}

}  // namespace skerry
