#include "comm/measured_network.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "comm/communicator.hpp"

namespace skerry {

MeasuredNetwork measure_network(const World& world) {
  constexpr double long_enough_s = 0.2;
  constexpr int64_t largest_count = int64_t{1} << 22U;  // the 16 MiB that a sync sends at a time

  // The slowest rank's mean time for an all-reduce of `count` floats.
  const auto time = [&](int64_t count, int repeats) {
    std::vector<float> values(count);
    world.barrier();
    const Stopwatch stopwatch;
    for (int i = 0; i < repeats; ++i)
      world.communicator_->all_reduce(values.data(), count, Reduction::sum_float32);
    return std::ranges::max(world.all_gather(stopwatch.seconds())) / repeats;
  };
  // The first call opens connections and touches memory. It only tells how many more there is time for.
  const auto steady_time = [&](int64_t count) {
    return time(count, static_cast<int>(std::clamp(long_enough_s / time(count, 1), 1.0, 200.0)));
  };

  const double latency_s = steady_time(1);
  int64_t count = int64_t{1} << 14U;
  while (count < largest_count && time(count, 1) < long_enough_s + 10 * latency_s) count *= 4;
  const double ring_bits = 2.0 * (world.size() - 1) / world.size() * 32 * static_cast<double>(count);
  return {latency_s, ring_bits / steady_time(count)};
}

}  // namespace skerry
