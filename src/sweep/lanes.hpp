// A lane is a set of ranks that trains one run after another, beside other lanes.
#pragma once

#include <string>
#include <vector>

namespace skerry {

/// The ranks of each lane of that size, given each rank's host. No lane spans two hosts if every host has
/// room for one. The first lane has rank 0.
std::vector<std::vector<int>> lanes_of(const std::vector<std::string>& hosts, int size);

/// What one run asks of a lane.
struct LaneLoad {
  double flops;
  int nodes;
  int useful_ranks;  ///< any more would have no work
};

/// The size of the lanes on which the runs are likely to end soonest, when the longest go first.
int best_lane_size(const std::vector<LaneLoad>& loads, const std::vector<std::string>& hosts);

}  // namespace skerry
