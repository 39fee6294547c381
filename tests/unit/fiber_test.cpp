#include "comm/fiber.hpp"

#include <ATen/core/grad_mode.h>

#include <array>
#include <memory>
#include <numeric>
#include <vector>

#include "helpers.hpp"

namespace skerry {
namespace {

TEST(Fiber, FibersTakeTurnsAndKeepTheirLocals) {
  std::array<Fiber, 2> fibers;
  std::vector<int> seen;
  for (int number = 0; number < 2; ++number) {
    fibers[number].start([&, number] {
      for (int turn = 0; turn < 3; ++turn) {
        if (turn > 0) fibers[number].pause();
        seen.push_back(10 * number + turn);
      }
    });
  }
  for (const int number : {1, 0, 0, 1}) fibers[number].resume();
  EXPECT_THAT(seen, ElementsAre(0, 10, 11, 1, 2, 12));
}

TEST(Fiber, AnErrorReachesTheCallerOnceAndTheFiberRunsOn) {
  Fiber fiber;
  EXPECT_EQ(refusal([&] { fiber.start([] { throw InputError("at once"); }); }), "at once");
  fiber.start([&] {
    fiber.pause();
    throw InputError("later");
  });
  EXPECT_EQ(refusal([&] { fiber.resume(); }), "later");
  bool ran = false;
  fiber.start([&] { ran = true; });
  EXPECT_TRUE(ran);
}

TEST(Fiber, DestroyingAPausedFiberUnwindsItAndLeavesTheModesAlone) {
  std::weak_ptr<int> watched;
  bool went_on = false;
  {
    Fiber fiber;
    fiber.start([&] {
      const at::NoGradGuard no_grad;
      const auto local = std::make_shared<int>();
      watched = local;
      fiber.pause();
      went_on = true;
    });
    EXPECT_FALSE(watched.expired());
  }
  EXPECT_TRUE(watched.expired());
  EXPECT_FALSE(went_on);
  EXPECT_TRUE(at::GradMode::is_enabled());
}

TEST(Fiber, ThreadLocalModesLeakNeitherOutNorIn) {
  Fiber fiber;
  std::vector<bool> inside;
  fiber.start([&] {
    {
      const at::NoGradGuard no_grad;
      fiber.pause();
      inside.push_back(at::GradMode::is_enabled());
    }
    fiber.pause();
    inside.push_back(at::GradMode::is_enabled());
  });
  EXPECT_TRUE(at::GradMode::is_enabled());
  fiber.resume();
  const at::NoGradGuard no_grad;
  fiber.resume();
  EXPECT_FALSE(at::GradMode::is_enabled());
  EXPECT_THAT(inside, ElementsAre(false, true));
}

TEST(Fiber, OneStackServesFunctionAfterFunction) {
  Fiber fiber;
  std::vector<const void*> frames;
  for (int round = 0; round < 50; ++round) {
    int64_t sum = 0;
    fiber.start([&] {
      frames.push_back(__builtin_frame_address(0));
      std::array<int64_t, 100'000> large{};
      large.fill(round);
      fiber.pause();
      sum = std::accumulate(large.begin(), large.end(), int64_t{0});
    });
    fiber.resume();
    EXPECT_EQ(sum, 100'000 * round);
  }
  EXPECT_THAT(frames, testing::Each(frames.front()));
}

}  // namespace
}  // namespace skerry
