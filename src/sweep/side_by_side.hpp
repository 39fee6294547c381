#pragma once

#include <algorithm>
#include <vector>

#include "launch/hardware.hpp"

namespace skerry {

/// One rank's view of its lane.
struct Lane {
  int number;
  const World& world;
  const Hardware& hardware;
};

/// Runs `work` in each of the lanes, with its share of the cores and the memory for runs on the devices of
/// `run`. All ranks call this, and get each rank's result or the first SharedError. A rank that is in no lane
/// waits, and has the default result.
template <class Work>
auto side_by_side(const std::vector<std::vector<int>>& lanes, const RunSettings& run, const World& world,
                  const Work& work) {
  const auto own = std::ranges::find_if(
      lanes, [&](const std::vector<int>& ranks) { return std::ranges::binary_search(ranks, world.rank()); });
  const auto number = static_cast<int>(own - lanes.begin());
  const Hardware hardware = share_hardware(run, world, own == lanes.end() ? std::vector{world.rank()} : *own);
  return world.in_parts(number, [&](const World& part) {
    decltype(work(std::declval<Lane>())) result{};
    try {
      if (own != lanes.end()) part.together([&] { result = work(Lane{number, part, hardware}); });
    } catch (const SharedError&) {
      world.set_timeout(0);
      throw;
    }
    world.set_timeout(0);
    return result;
  });
}

}  // namespace skerry
