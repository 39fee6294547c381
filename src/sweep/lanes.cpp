#include "sweep/lanes.hpp"

#include <algorithm>
#include <cmath>
#include <queue>

#include "comm/teams.hpp"

namespace skerry {
namespace {

// The estimate is cautious, so that ranks share a run only where they would otherwise have nothing to do.
double speed_up(const LaneLoad& load, int lane_size) {
  constexpr double efficiency_of_syncs = 0.9;
  const int ranks = std::min(lane_size, load.useful_ranks);
  const int hosting = std::min(ranks, load.nodes);
  const int nodes_per_rank = (load.nodes + hosting - 1) / hosting;
  const int team = ranks / hosting;
  return (hosting > 1 ? efficiency_of_syncs : 1) * load.nodes / nodes_per_rank * std::sqrt(team);
}

// `loads` has the longest first.
double time_to_end(const std::vector<LaneLoad>& loads, size_t lanes, int lane_size) {
  std::priority_queue ends(std::greater{}, std::vector<double>(lanes));
  double last = 0;
  for (const LaneLoad& load : loads) {
    const double end = ends.top() + load.flops / speed_up(load, lane_size);
    ends.pop();
    ends.push(end);
    last = std::max(last, end);
  }
  return last;
}

}  // namespace

std::vector<std::vector<int>> lanes_of(const std::vector<std::string>& hosts, int size) {
  std::vector<std::vector<int>> pools = ranks_by_host(hosts);
  if (std::ranges::any_of(pools, [&](const std::vector<int>& pool) { return std::ssize(pool) < size; })) {
    for (size_t i = 1; i < pools.size(); ++i) std::ranges::copy(pools[i], std::back_inserter(pools.front()));
    pools.resize(1);
  }
  std::vector<std::vector<int>> lanes;
  for (const std::vector<int>& pool : pools) {
    for (auto first = pool.begin(); pool.end() - first >= size; first += size)
      std::ranges::sort(lanes.emplace_back(first, first + size));
  }
  return lanes;
}

int best_lane_size(const std::vector<LaneLoad>& loads, const std::vector<std::string>& hosts) {
  std::vector<LaneLoad> longest_first = loads;
  std::ranges::stable_sort(longest_first, std::greater{}, &LaneLoad::flops);
  int best = 1;
  double least = INFINITY;
  for (int size = 1; size <= std::ssize(hosts); ++size) {
    const double time = time_to_end(longest_first, lanes_of(hosts, size).size(), size);
    if (time >= least) continue;
    best = size;
    least = time;
  }
  return best;
}

}  // namespace skerry
