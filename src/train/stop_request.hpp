#pragma once

#include <optional>
#include <string>

namespace skerry {

/// From now on USR1, USR2, TERM and a first INT only set a flag. The run saves at its next meeting.
void catch_stop_signals();

/// Tells when a run should checkpoint and stop: on a signal, or ahead of Slurm's end time.
class StopRequest {
 public:
  explicit StopRequest(double margin_s);

  /// Why, or "" to go on. `needed_s` is how long it would take to get to the next chance and save there.
  std::string reason(double needed_s) const;

 private:
  std::optional<double> deadline_;  // in seconds since 1970, with the margin taken off
};

}  // namespace skerry
