#include "sweep/lanes.hpp"

#include "helpers.hpp"

namespace skerry {
namespace {

using testing::ElementsAre;

TEST(Lanes, StayOnAHostThatHasRoom) {
  const std::vector<std::string> hosts{"a", "b", "a", "b", "a", "b"};
  EXPECT_THAT(lanes_of(hosts, 2), ElementsAre(ElementsAre(0, 2), ElementsAre(1, 3)));
  EXPECT_THAT(lanes_of(hosts, 4), ElementsAre(ElementsAre(0, 1, 2, 4)));
  EXPECT_EQ(lanes_of(hosts, 1).size(), 6);
}

TEST(Lanes, GrowOnlyWhereRanksWouldBeIdle) {
  const auto size_for = [](const std::vector<LaneLoad>& loads, int ranks) {
    return best_lane_size(loads, std::vector<std::string>(ranks, "a"));
  };
  const LaneLoad one_node{1, 1, 64};
  const LaneLoad eight_nodes{1, 8, 64};
  EXPECT_EQ(size_for(std::vector(3, one_node), 2), 1);
  EXPECT_EQ(size_for(std::vector(16, eight_nodes), 8), 1);
  EXPECT_EQ(size_for(std::vector(2, one_node), 8), 4);
  EXPECT_EQ(size_for(std::vector(2, eight_nodes), 8), 4);
  EXPECT_EQ(size_for({{1, 2, 2}}, 8), 2);
  EXPECT_EQ(size_for({one_node, {100, 8, 64}, one_node}, 8), 8);
}

}  // namespace
}  // namespace skerry
