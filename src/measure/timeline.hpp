#pragma once

#include "io/metrics.hpp"
#include "network/clock.hpp"

namespace skerry {

/// Fills in a run's simulated times from its trace. A live run, a resumed one and `retime` all use this,
/// which is why they agree, and why a checkpoint needs no clock.
class Timeline {
 public:
  /// Empties the simulated times in `metrics`.
  Timeline(const Network& network, Metrics& metrics);

  /// Catches up with the steps, and the merges, that the metrics hold now.
  void update();

 private:
  std::vector<bool> live_at(int64_t step) const;
  void price_merge();

  Metrics* metrics_;
  Clock clock_;
  size_t trace_row_ = 0;
};

}  // namespace skerry
