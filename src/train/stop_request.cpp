#include "train/stop_request.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <map>

#include "base/slurm.hpp"

namespace skerry {
namespace {

std::atomic<int> caught_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free);

const std::map<int, const char*>& stop_signals() {
  static const std::map<int, const char*> names{
      {SIGUSR1, "USR1"}, {SIGUSR2, "USR2"}, {SIGTERM, "TERM"}, {SIGINT, "INT"}};
  return names;
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

const double launch_time = now();

}  // namespace

void catch_stop_signals() {
  sigset_t all;
  sigemptyset(&all);
  for (const auto& [number, name] : stop_signals()) {
    struct sigaction action{};
    action.sa_handler = [](int signal) { caught_signal = signal; };
    action.sa_flags = static_cast<int>(number == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
    sigaction(number, &action, nullptr);
    sigaddset(&all, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
}

StopRequest::StopRequest(double margin_s) {
  const auto end = slurm_end_time();
  // A job that is shorter than the margin must still get something done.
  if (end && margin_s > 0) deadline_ = *end - std::min(margin_s, (*end - launch_time) / 4);
}

std::string StopRequest::reason(double needed_s) const {
  if (const int number = caught_signal; number != 0)
    return std::string("signal ") + stop_signals().at(number);
  return deadline_ && now() + needed_s >= *deadline_ ? "the job's end time is near" : "";
}

}  // namespace skerry
