#include <cmath>
#include <map>

#include "helpers.hpp"
#include "launch/micro_batch_search.hpp"

namespace skerry {
namespace {

// A model's memory, and the sizes that were tried on it.
struct FakeModel {
  double fixed = 0;
  double per_example = 1;
  double first_pass_only = 0;
  double capacity = INFINITY;  // beyond this a pass runs out
  std::map<int64_t, double> tried{};

  double operator()(int64_t size) {
    const double bytes =
        fixed + per_example * static_cast<double>(size) + (tried.empty() ? first_pass_only : 0);
    return tried[size] = bytes > capacity ? INFINITY : bytes;
  }
};

TEST(MicroBatch, IsTheLargestThatFitsAndWasTriedWithoutFarOvershooting) {
  Dice dice(3);
  for (int round = 0; round < 2000; ++round) {
    const int64_t fits = dice.roll(1, 3000);
    const int64_t most = dice.roll(1, 4000);
    FakeModel model{.fixed = 1e6 * static_cast<double>(dice.roll(0, 1) * dice.roll(0, 5000)),
                    .per_example = 1e5 * static_cast<double>(dice.roll(1, 500))};
    const double budget = model.fixed + model.per_example * (static_cast<double>(fits) + 0.5);
    if (dice.roll(0, 1) == 1) model.first_pass_only = budget - model.fixed - model.per_example;
    const Trial best = largest_fitting(1, most, budget, std::ref(model));

    ASSERT_EQ(best.size, std::min(fits, most));
    ASSERT_EQ(best.bytes, model.tried.at(best.size));
    ASSERT_LE(model.tried.size(), 24);
    for (const auto& [size, bytes] : model.tried) ASSERT_LE(bytes, budget + model.per_example);
  }
}

TEST(MicroBatch, BacksOffWhereAPassRunsOutBelowTheBudget) {
  for (int64_t fits = 1; fits <= 200; ++fits) {
    FakeModel model{.per_example = 100, .capacity = 100 * static_cast<double>(fits)};
    EXPECT_EQ(largest_fitting(1, 2000, 1e9, std::ref(model)).size, fits);
    EXPECT_LE(model.tried.size(), 14);
  }
}

TEST(MicroBatch, SplitsABatchEvenlyIntoTheFewestPasses) {
  for (int64_t batch = 1; batch <= 70; ++batch) {
    for (int64_t fits = 1; fits <= batch; ++fits) {
      FakeModel model;
      const int64_t size = best_split(1, batch, static_cast<double>(fits), std::ref(model)).size;
      const auto passes = [&](int64_t each) { return (batch + each - 1) / each; };
      EXPECT_TRUE(model.tried.contains(size));
      EXPECT_EQ(passes(size), passes(fits));
      EXPECT_TRUE(size == 1 || passes(size - 1) > passes(size));
    }
  }
}

TEST(MicroBatch, ReportsALeastSizeThatDoesNotFitAndTriesNoOther) {
  FakeModel model{.fixed = 100};
  EXPECT_EQ(best_split(2, 9, 50, std::ref(model)).bytes, 102);
  EXPECT_EQ(model.tried.size(), 1);
}

}  // namespace
}  // namespace skerry
