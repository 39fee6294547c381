#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "network/spot_trace.hpp"

namespace skerry {

/// The options under [failures].
struct FailureSettings {
  /// An item of the script. Its ends are steps, both included, or else nanoseconds.
  struct Absence {
    std::string who;  ///< a node's number, or a region
    int64_t first;
    int64_t last;
    bool is_timed;
  };

  /// How often something fails. At most one of the two is above 0.
  struct Rate {
    double per_step = 0;
    double per_s = 0;

    bool any() const { return per_step > 0 || per_s > 0; }
  };

  explicit FailureSettings(Options& options);

  bool is_random() const { return rate.any() || region_rate.any(); }
  bool any() const { return is_random() || !script.empty() || !trace.empty(); }

  /// Whether the nodes' regions decide which of them fail or misbehave, and so the losses.
  bool go_by_region() const;

  Section section;
  std::vector<Absence> script;
  std::vector<std::string> corrupt;  ///< for Corruption
  std::string trace_text;
  std::vector<SpotEvent> trace;
  Rate rate;
  Rate region_rate;
  int64_t duration_steps = 0;  ///< of a random failure; 0 where it is given as a time
  int64_t duration_ns = 0;
  bool is_timed =
      false;  ///< some failure begins or ends at a simulated time, so the network decides who is live
  int64_t notice_ns = 0;
  int64_t recovery_ns = 0;
  bool replaces = false;  ///< a node that comes back has none of its own state
};

}  // namespace skerry
