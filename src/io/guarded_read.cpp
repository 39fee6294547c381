#include "io/guarded_read.hpp"

#include <fcntl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>

namespace skerry {
namespace {

[[noreturn]] void run_child(const std::function<void()>& work, double cpu_seconds, int pipe) {
  ::close(STDERR_FILENO);  // a crash here is an answer, and no cause for a message
  for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGPROF})
    std::signal(number, [](int) { ::_exit(1); });
  const itimerval limit{{}, {std::lround(std::ceil(cpu_seconds)), 0}};
  ::setitimer(ITIMER_PROF, &limit, nullptr);
  char has_thrown = 0;
  try {
    work();
  } catch (...) {
    has_thrown = 1;
  }
  ::_exit(::write(pipe, &has_thrown, 1) == 1 ? 0 : 1);
}

}  // namespace

// The answer comes through a pipe, since a launcher may have left SIGCHLD ignored. Where no process can be
// made, the work goes unguarded.
bool ends_by_itself(const std::function<void()>& work, double cpu_seconds) {
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) return true;
  const pid_t child = ::fork();
  if (child == 0) run_child(work, cpu_seconds, pipe[1]);
  ::close(pipe[1]);
  char answer = 0;
  ssize_t count = 0;
  do {
    count = ::read(pipe[0], &answer, 1);
  } while (count < 0 && errno == EINTR);
  ::close(pipe[0]);
  if (child > 0) ::waitpid(child, nullptr, 0);
  return child < 0 || count == 1;
}

}  // namespace skerry
