#pragma once

#include "comm/world.hpp"

namespace skerry {

/// What the slowest rank finds of the real network between all ranks.
struct MeasuredNetwork {
  double latency_s;   ///< the time of an all-reduce of one number
  double bits_per_s;  ///< what each link of a ring would need to match the time of a large all-reduce
};

/// All ranks call this, and there must be at least two. It takes a few seconds at most, also on a slow link.
MeasuredNetwork measure_network(const World& world);

}  // namespace skerry
