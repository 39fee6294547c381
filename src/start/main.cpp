#include <csignal>
#include <filesystem>

#include "start/start.hpp"

namespace {

// Loading LibTorch takes a moment, and the scheduler's signal would be fatal if it came then. So it is held
// back from before any library starts until the run can take it.
void hold_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  sigaddset(&signals, SIGUSR2);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
}

[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)() = hold_stop_signals;

}  // namespace

int main(int argc, char** argv) {
  std::error_code unreadable;
  std::string self = std::filesystem::read_symlink("/proc/self/exe", unreadable);
  if (!unreadable) argv[0] = self.data();
  skerry_start(argc, argv, 1, nullptr, nullptr);
}
