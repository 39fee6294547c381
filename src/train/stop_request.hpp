#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace skerry {

/// From now on USR1, USR2, TERM, HUP and a first INT only set a flag, and the run saves at its next meeting.
/// A closed pipe no longer ends the process.
void catch_stop_signals();

/// TERM, HUP and INT are often followed by a KILL, so while this exists they print at once what the run
/// keeps. There may be one at a time.
class KeptNotice {
 public:
  /// `step` is that of the newest checkpoint, or 0 if there is none.
  explicit KeptNotice(int64_t step);
  KeptNotice(const KeptNotice&) = delete;
  KeptNotice& operator=(const KeptNotice&) = delete;
  ~KeptNotice();

  void keep(int64_t step);

 private:
  std::array<std::string, 2> texts_;  // the handler may be reading one while the other is written
};

/// While it exists, every StopRequest of this process also asks this function, which gives a reason or "".
class StopSource {
 public:
  explicit StopSource(std::function<std::string()> reason);
  StopSource(const StopSource&) = delete;
  StopSource& operator=(const StopSource&) = delete;
  ~StopSource();
};

/// Tells when a run should checkpoint and stop: on a signal, for a StopSource, or ahead of Slurm's end time.
class StopRequest {
 public:
  explicit StopRequest(double margin_s);

  /// Why, or "" to go on. `needed_s` is how long it would take to get to the next chance and save there.
  std::string reason(double needed_s) const;

 private:
  std::optional<double> deadline_;  // in seconds since 1970, with the margin taken off
};

}  // namespace skerry
