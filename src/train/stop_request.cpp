#include "train/stop_request.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <map>
#include <utility>
#include <vector>

#include "base/launcher.hpp"
#include "base/slurm.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

std::atomic<int> caught_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free);

std::atomic<const std::string*> notice = nullptr;
std::atomic<int> notice_file = STDERR_FILENO;

void on_stop_signal(int number) {
  caught_signal = number;
  if (number == SIGUSR1 || number == SIGUSR2) return;
  const int error = errno;
  if (const std::string* text = notice.exchange(nullptr))
    std::ignore = ::write(notice_file, text->data(), text->size());
  errno = error;
}

const std::map<int, const char*>& stop_signals() {
  static const std::map<int, const char*> names{
      {SIGUSR1, "USR1"}, {SIGUSR2, "USR2"}, {SIGTERM, "TERM"}, {SIGINT, "INT"}, {SIGHUP, "HUP"}};
  return names;
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

const double launch_time = now();

std::vector<std::function<std::string()>> stop_sources;

}  // namespace

void catch_stop_signals() {
  static bool is_catching = false;
  if (std::exchange(is_catching, true)) return;
  sigset_t all;
  sigemptyset(&all);
  for (const auto& [number, name] : stop_signals()) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // under nohup
    action.sa_handler = on_stop_signal;
    action.sa_flags = static_cast<int>(number == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART);
    sigaction(number, &action, nullptr);
    sigaddset(&all, number);
  }
  pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
  // The workers that a user's code forks must die of these signals, as they do in plain Python.
  ::pthread_atfork(nullptr, nullptr, [] {
    for (const auto& [number, name] : stop_signals()) {
      if (const auto before = std::signal(number, SIG_DFL); before != on_stop_signal)
        std::signal(number, before);
    }
  });
  // A handler, unlike SIG_IGN, is not passed on to the programs that a user's code starts.
  std::signal(SIGPIPE, [](int) {});
}

KeptNotice::KeptNotice(int64_t step) {
  if (const auto mpirun = local_mpirun()) {
    // mpirun passes on no more output once it has been told to end, so this goes to its own.
    const int file = ::open(concat("/proc/", *mpirun, "/fd/2").c_str(),
                            O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file >= 0) notice_file = file;
  }
  keep(step);
}

KeptNotice::~KeptNotice() {
  notice = nullptr;
  if (const int file = notice_file.exchange(STDERR_FILENO); file != STDERR_FILENO) ::close(file);
}

void KeptNotice::keep(int64_t step) {
  std::string& text = texts_[notice == texts_.data() ? 1 : 0];
  text = concat("\nskerry: asked to stop.",
                step > 0 ? concat(" The checkpoint of step ", step, " is kept.") : "", "\n");
  notice = &text;
}

StopSource::StopSource(std::function<std::string()> reason) { stop_sources.push_back(std::move(reason)); }
StopSource::~StopSource() { stop_sources.pop_back(); }

StopRequest::StopRequest(double margin_s) {
  const auto end = slurm_end_time();
  // A job that is shorter than the margin must still get something done.
  if (end && margin_s > 0) deadline_ = *end - std::min(margin_s, (*end - launch_time) / 4);
}

std::string StopRequest::reason(double needed_s) const {
  if (const int number = caught_signal; number != 0)
    return std::string("signal ") + stop_signals().at(number);
  for (const auto& source : stop_sources) {
    if (std::string given = source(); !given.empty()) return given;
  }
  return deadline_ && now() + needed_s >= *deadline_ ? "the job's end time is near" : "";
}

}  // namespace skerry
