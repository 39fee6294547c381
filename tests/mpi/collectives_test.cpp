#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "comm/call_matcher.hpp"
#include "comm/channel.hpp"
#include "measure/correlation.hpp"
#include "skerry/group.hpp"
#include "skerry/key.hpp"

namespace skerry {
namespace {

using MakeGroup = std::function<Group(std::vector<int>)>;
using Body = std::function<void(int node, int64_t step, const MakeGroup& group)>;

struct Direct final : Channel {
  Direct(CallMatcher& all, int own) : matcher(&all), node(own) {}
  std::shared_ptr<Gathered> call(Call call, const Tensor& values, const Billing& /*billing*/) override {
    return matcher->call(node, std::move(call), values, 0).gathered;
  }
  std::shared_ptr<Gathered> exchange(Call call, const Tensor& values, const std::vector<int>& targets,
                                     const Billing& /*billing*/) override {
    return matcher->call(node, std::move(call), values, 0, {}, targets).gathered;
  }

  CallMatcher* matcher;
  int node;
};

// Runs `body` as the only stage of every node.
void run(const World& world, int nodes, int64_t steps, bool exact, const Body& body,
         size_t communicator_capacity = 256) {
  const Placement placement(nodes, world.size());
  Collectives collectives(world, {.exact = exact});
  CallMatcher matcher(
      collectives,
      {.placement = placement, .stage_names = {"test"}, .communicator_capacity = communicator_capacity});
  for (int64_t step = 1; step <= steps; ++step) {
    matcher.begin_step(step);
    for (const int node : placement.nodes_of(world.rank())) {
      matcher.start(node, [&, node, step] {
        Direct channel(matcher, node);
        body(node, step, [&](std::vector<int> members) { return Group(channel, node, std::move(members)); });
      });
    }
    matcher.finish();
  }
  matcher.meet();
}

void on_each_rank_count(const std::function<void(const World&)>& check) {
  const World world;
  for (int ranks = 1; ranks <= world.size(); ++ranks) {
    world.on_first(ranks, [&](const World& part) { check(part); });
  }
}

TEST(Exchange, BringsEachNodeWhatItsSendersGaveOnAnyGraph) {
  constexpr int nodes = 7;
  const auto has_edge = [](int from, int to, int64_t step) {
    return from != to && Key(step).fold(from).uniform(to) < 0.1 * static_cast<double>(step - 1);
  };
  on_each_rank_count([&](const World& world) {
    run(world, nodes, /*steps=*/11, /*exact=*/false, [&](int node, int64_t step, const auto& group_of) {
      std::vector<int> targets;
      std::vector<int> senders;
      for (int other = 0; other < nodes; ++other) {
        if (has_edge(node, other, step)) targets.push_back(other);
        if (has_edge(other, node, step)) senders.push_back(other);
      }
      const Received got =
          group_of({0, 1, 2, 3, 4, 5, 6}).exchange(at::full({2, 3}, node, at::kInt), targets);
      EXPECT_EQ(got.senders, senders);
      EXPECT_TRUE(at::equal(got.values, at::tensor(senders, at::kInt).view({-1, 1, 1}).expand({-1, 2, 3})));
    });
  });
}

std::vector<int> island_of(int node, int nodes, int size, int64_t step) {
  const std::vector<int> order = Key(1).fold(step).shuffled(nodes);
  const auto first = (std::ranges::find(order, node) - order.begin()) / size * size;
  return {order.begin() + first, order.begin() + std::min<int64_t>(first + size, nodes)};
}

// Values of very different sizes, which make float sums depend on their order.
Tensor values_of(int node, int64_t count) {
  Tensor values = at::empty({count});
  const Key key = Key(2).fold(node);
  for (int64_t i = 0; i < count; ++i)
    values.data_ptr<float>()[i] = static_cast<float>(
        std::ldexp(key.normal(i), static_cast<int>(key.below(12, i) + i / 256 % 200 - 120)));
  return values;
}

TEST(Collectives, EveryOperationMatchesADirectComputationOnRandomGroups) {
  on_each_rank_count([](const World& world) {
    run(world, 7, 30, false, [](int node, int64_t step, const MakeGroup& make_group) {
      const Group group = make_group(island_of(node, 7, static_cast<int>(step % 7 + 1), step));
      const auto own = [](int member) { return at::arange(6, at::kLong).view({2, 3}).t() * (member + 1); };
      std::vector<Tensor> all;
      for (const int member : group.members()) all.push_back(own(member));
      const Tensor stacked = at::stack(all);

      const Tensor gathered = group.gather(own(node));
      EXPECT_TRUE(at::equal(gathered, stacked));
      gathered.zero_();  // must not show on another node
      const Tensor sum = own(node);
      group.sum(sum);
      EXPECT_TRUE(at::equal(sum, stacked.sum(0)));
      const Tensor mean = own(node).to(at::kFloat);
      group.mean(mean);
      EXPECT_TRUE(at::equal(mean, stacked.sum(0) / group.size()));
      const Tensor copy = own(node).to(at::kBFloat16);
      group.broadcast(copy, group.members().back());
      EXPECT_TRUE(at::equal(copy, all.back().to(at::kBFloat16)));
    });
  });
}

TEST(Collectives, WhatAllMembersWouldComputeFromAGatherIsComputedOncePerRank) {
  on_each_rank_count([](const World& world) {
    int combinations = 0;
    run(world, 9, 1, false, [&](int node, int64_t /*step*/, const MakeGroup& group) {
      const Tensor sum =
          group({0, 1, 2, 3, 4, 5, 6, 7, 8}).gather_and_combine(at::full({2}, node), [&](const Tensor& all) {
            ++combinations;
            return all.sum(0);
          });
      EXPECT_TRUE(at::equal(sum, at::full({2}, 36)));
      sum.zero_();  // must not show on another node
    });
    EXPECT_EQ(combinations, 1);
  });
}

TEST(Collectives, AnExactMeanIsTheRoundedTrueMeanOnAnyRankCount) {
  constexpr int64_t count = 300'001;  // more than a chunk, and not whole blocks
  Tensor total = at::zeros({count}, at::kDouble);
  for (int node = 0; node < 5; ++node) total += values_of(node, count);
  Tensor first;
  on_each_rank_count([&](const World& world) {
    run(world, 5, 1, true, [&](int node, int64_t /*step*/, const MakeGroup& group) {
      const Tensor mean = values_of(node, count);
      group({0, 1, 2, 3, 4}).mean(mean);
      if (!first.defined()) first = mean;
      EXPECT_TRUE(at::equal(mean, first));
      EXPECT_TRUE(at::allclose(mean.to(at::kDouble), total / 5, 0x1p-23, 0x1p-149));
    });
  });
}

TEST(Collectives, AnExactMeanHidesNoNanOrInfinity) {
  for (const float poison : {NAN, INFINITY}) {
    run(World(), 4, 1, true, [&](int node, int64_t /*step*/, const MakeGroup& group) {
      const Tensor values = at::ones({600});
      if (node == 2) values[300] = poison;
      group({0, 1, 2, 3}).mean(values);
      EXPECT_FALSE(std::isfinite(values[300].item<float>()));
      EXPECT_EQ(values[0].item<float>(), 1);
    });
  }
}

// With no cache, every round makes new communicators: more in all than MPI has.
TEST(Collectives, OneHundredThousandIslandRoundsExhaustNoCommunicators) {
  int64_t wrong = 0;
  const auto average_in_pairs = [&](int node, int64_t step, const MakeGroup& make_group) {
    const Group pair = make_group(island_of(node, 4, 2, step));
    const Tensor value = at::full({1}, node, at::kFloat);
    pair.mean(value);
    wrong += value.item<float>() * 2 == static_cast<float>(pair.members()[0] + pair.members()[1]) ? 0 : 1;
  };
  run(World(), 4, 100'000, false, average_in_pairs, /*communicator_capacity=*/0);
  EXPECT_EQ(wrong, 0);
}

TEST(World, CarriesTypedValues) {
  on_each_rank_count([](const World& world) {
    using Table = std::map<std::string, std::optional<std::vector<int>>>;
    const auto table_of = [](int rank) { return Table{{"none", {}}, {"some", std::vector(rank, 7)}}; };
    const std::vector<Table> all = world.all_gather(table_of(world.rank()));
    for (int rank = 0; rank < world.size(); ++rank) EXPECT_EQ(all.at(rank), table_of(rank));
    EXPECT_EQ(world.from_root([&] { return world.rank() + 0.5; }), 0.5);
    EXPECT_EQ(world.all(world.is_root()), world.size() == 1);
    EXPECT_TRUE(world.any(world.rank() == world.size() - 1));
  });
}

TEST(World, ARankThatFailsIsHeardInEveryTensorCollective) {
  const World world;
  Collectives collectives(world, {});
  const Tensor values = at::ones({world.size()});
  const std::vector<int> ones(world.size(), 1);
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { collectives.sum({values}, world.size(), 1, values); },
           [&] { collectives.broadcast(values, 0); }, [&] { collectives.all_to_all(values, ones, ones); },
           [&] { collectives.gather_on_root(values.to(at::kDouble)); }}) {
    const auto all_but_the_last = [&] {
      if (world.rank() == world.size() - 1) throw RunError("planned");
      call();
    };
    EXPECT_THROW(world.together(all_but_the_last), SharedError);
  }
}

TEST(Correlation, MatchesCorrcoefAndWithExactSumsHasTheSameBitsOnAnyRankCount) {
  at::manual_seed(0);
  const Tensor models = at::randn({1003}) + 0.01 * at::randn({5, 1003}) + 0.5;
  const Tensor wide = models.to(at::kDouble);
  std::vector<double> first;
  const auto check = [&](const World& world, bool exact) {
    const Placement placement(5, world.size());
    const Tensor own =
        models.narrow(0, placement.first_node(world.rank()), placement.node_count(world.rank()));
    Collectives collectives(world, {exact});
    const Correlation found =
        correlate(collectives, placement, own.unbind(), {0, 1, 2, 3, 4}, /*block_values=*/500);
    if (!world.is_root()) return;
    if (first.empty()) first = found.matrix;
    EXPECT_TRUE(!exact || found.matrix == first);
    EXPECT_TRUE(at::allclose(at::tensor(found.matrix).view({5, 5}), at::corrcoef(wide), 0, 1e-13));
    EXPECT_TRUE(
        at::allclose(at::tensor(found.drift), at::linalg_vector_norm(wide - wide.mean(0), 2, 1), 1e-12, 0));
    EXPECT_NEAR(found.mean, (at::corrcoef(wide).sum().item<double>() - 5) / 20, 1e-13);
  };
  for (const bool exact : {false, true}) on_each_rank_count([&](const World& world) { check(world, exact); });
}

}  // namespace
}  // namespace skerry
