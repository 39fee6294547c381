#include "comm/teams.hpp"

#include <set>

#include "helpers.hpp"
#include "kernels/fused.hpp"
#include "kernels/plain.hpp"
#include "models/gradient_watch.hpp"
#include "state/replica.hpp"

namespace skerry {
namespace {

using testing::ElementsAre;

TEST(Teams, ShareOutTwoHostsEvenly) {
  const Teams teams({"a", "b", "a", "b", "a", "b", "a", "b"}, 4);
  EXPECT_THAT(teams.members(0), ElementsAre(0, 2));
  EXPECT_THAT(teams.members(1), ElementsAre(1, 3));
  EXPECT_THAT(teams.members(3), ElementsAre(5, 7));
}

TEST(Teams, HoldEveryRankOnceAndStayOnAHostWhereTheyCan) {
  Dice dice(26);
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<std::string> hosts(dice.roll(1, 24));
    for (std::string& host : hosts) host = concat(dice.roll(0, trial % 6));
    const auto nodes = static_cast<int>(dice.roll(1, 26));
    const Teams teams(hosts, nodes);
    ASSERT_EQ(teams.count(), std::min<int64_t>(nodes, std::ssize(hosts)));
    ASSERT_TRUE(teams.is_leader(0) && teams.team_of(0) == 0);
    size_t ranks = 0;
    for (int team = 0; team < teams.count(); ++team) {
      std::set<std::string> used;
      for (const int rank : teams.members(team)) {
        ASSERT_EQ(teams.team_of(rank), team);
        used.insert(hosts[rank]);
      }
      ranks += teams.members(team).size();
      ASSERT_TRUE(used.size() == 1 || (used.size() > 1 && nodes < std::ssize(ranks_by_host(hosts))));
      ASSERT_TRUE(team == 0 || teams.members(team - 1).front() < teams.members(team).front());
    }
    ASSERT_EQ(ranks, hosts.size());
  }
}

// The first weight is used again at the end, like a tied embedding, and the fourth is never used.
TEST(GradientWatch, TellsOfEachWeightDuringThePassAndNeverTooEarly) {
  ModelLayout layout;
  for (int i = 0; i < 5; ++i) layout.params.add(concat(i), {8, 8});
  const ModelState state{at::randn({layout.params.size()}), at::empty({0}), at::empty({0}, at::kLong)};
  for (const Kernels* kernels : {&fused_kernels(), &plain_kernels()}) {
    const Replica replica(layout, state, at::kCPU);
    Tensor x = at::randn({1, 3, 8});
    for (const int weight : {0, 1, 2, 4, 0}) x = kernels->linear(x, {replica.tensors().weights[weight], {}});
    std::vector<int64_t> offsets;
    std::vector<Tensor> then;
    backward_and_tell(x.sum(), replica.grads(), [&](int64_t offset) {
      offsets.push_back(offset);
      then.push_back(replica.grads().clone());
    });
    EXPECT_THAT(offsets, ElementsAre(3 * 64, 2 * 64, 64, 0));
    for (size_t i = 0; i < offsets.size(); ++i)
      EXPECT_TRUE(then[i].slice(0, offsets[i]).equal(replica.grads().slice(0, offsets[i])));
    EXPECT_FALSE(then.front().equal(replica.grads()));
  }
}

}  // namespace
}  // namespace skerry
