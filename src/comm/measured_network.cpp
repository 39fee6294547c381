#include "comm/measured_network.hpp"

#include <algorithm>

#include "base/packet.hpp"
#include "base/stopwatch.hpp"

namespace skerry {
namespace {

constexpr double long_enough_s = 0.2;

// The slowest rank's mean time for an all-reduce of `count` floats.
double time_all_reduce(const World& world, int64_t count, int repeats) {
  std::vector<float> values(count);
  world.exchange();
  const Stopwatch stopwatch;
  for (int i = 0; i < repeats; ++i)
    world.communicator().all_reduce(values.data(), count, Reduction::sum_float32);
  double seconds = stopwatch.seconds();
  for (const std::string& time : world.exchange(pack(seconds)))
    seconds = std::max(seconds, Unpacker(time).next<double>());
  return seconds / repeats;
}

// The first call opens connections and touches memory. It only tells how many more there is time for.
double steady_time(const World& world, int64_t count) {
  const double first_s = time_all_reduce(world, count, 1);
  return time_all_reduce(world, count, static_cast<int>(std::clamp(long_enough_s / first_s, 1.0, 200.0)));
}

}  // namespace

MeasuredNetwork measure_network(const World& world) {
  constexpr int64_t largest_count = int64_t{1} << 22U;  // the 16 MiB that a sync sends at a time
  const double latency_s = steady_time(world, 1);
  int64_t count = int64_t{1} << 14U;
  while (count < largest_count && time_all_reduce(world, count, 1) < long_enough_s + 10 * latency_s)
    count *= 4;
  const double ring_bits = 2.0 * (world.size() - 1) / world.size() * 32 * static_cast<double>(count);
  return {latency_s, ring_bits / steady_time(world, count)};
}

}  // namespace skerry
