#include "network/pipeline.hpp"

#include <bit>
#include <numeric>

#include "helpers.hpp"
#include "network/clock.hpp"

namespace skerry {
namespace {

double largest_run(const std::vector<double>& costs, const std::vector<int>& ends) {
  double largest = 0;
  for (int start = 0; const int end : ends)
    largest = std::max(largest,
                       std::reduce(costs.begin() + std::exchange(start, end + 1), costs.begin() + end + 1));
  return largest;
}

TEST(Pipeline, NoOtherCutHasASmallerLargestStage) {
  Dice dice(28);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<double> costs(dice.roll(1, 9));
    for (double& cost : costs) cost = static_cast<double>(dice.roll(1, 20));
    const auto runs = static_cast<int>(dice.roll(1, std::ssize(costs)));
    double best = INFINITY;
    for (unsigned cuts = 0; cuts < 1U << (costs.size() - 1); ++cuts) {
      if (std::popcount(cuts) != runs - 1) continue;
      std::vector<int> ends;
      for (unsigned i = 0; i < costs.size(); ++i) {
        if (((cuts >> i) & 1U) != 0 || i + 1 == costs.size()) ends.push_back(static_cast<int>(i));
      }
      best = std::min(best, largest_run(costs, ends));
    }
    const std::vector<int> ends = balanced_ends(costs, runs);
    ASSERT_EQ(std::ssize(ends), runs);
    ASSERT_EQ(largest_run(costs, ends), best);
  }
}

// Under GPipe with no computing, all messages stream forward through the stages and then back.
TEST(Pipeline, TakesTheTextbooksTimeWithFreeLinksAndWithNoComputing) {
  Dice dice(29);
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t stages = dice.roll(2, 9);
    const int64_t count = dice.roll(1, 20);
    ModelChain chain{std::vector<double>(stages, 1), std::vector<int64_t>(stages, 125'000), {{0, 0, 1}}};
    chain.flops.push_back(0);
    const auto seconds = [&](const std::string& text) {
      Options options(parse_ini(
          concat(text, "\npipeline.stages = ", stages, "\npipeline.micro-batches = ", count), "x.ini"));
      const Network network(NetworkSettings(options), 1, {.chain = chain, .node_batches = {count}}, Key(0));
      Clock clock(network);
      for (int step = 0; step < 3; ++step) clock.add_step({true}, {});
      return to_seconds(clock.latest_ns()) / 3;
    };
    const auto slots = static_cast<double>(count + stages - 1);
    for (const char* schedule : {"gpipe", "1f1b"}) {
      EXPECT_NEAR(
          seconds(concat("network.step-time = 1s\nnetwork.latency = 0ms\nnetwork.bandwidth = 1e9Gbit/s\n"
                         "pipeline.schedule = ",
                         schedule)),
          slots / static_cast<double>(count * stages), 1e-7);
    }
    EXPECT_NEAR(seconds("network.step-time = 0s\nnetwork.latency = 50ms\nnetwork.bandwidth = "
                        "4Mbit/s\npipeline.schedule = gpipe"),
                2 * (slots - 1 + 0.05 * static_cast<double>(stages - 1)), 1e-6);
  }
}

}  // namespace
}  // namespace skerry
