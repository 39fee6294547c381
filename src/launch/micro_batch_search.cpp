#include "launch/micro_batch_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace skerry {
namespace {

// A CPU that runs out of memory is not told but killed, so the next size must be likely to fit. Memory grows
// about linearly, and the last two trials give the slope.
double next_size(const Trial& before, const Trial& best, double budget) {
  const auto size = static_cast<double>(best.size);
  const double slope = std::max(1.0, (best.bytes - before.bytes) / (size - static_cast<double>(before.size)));
  const double by_slope = size + std::floor((budget - best.bytes) / slope);
  // The first trial includes the fixed costs, so its slope is too steep to end the search on.
  if (before.size == 0) return std::max(by_slope, size + 1);
  // A one-time cost in an earlier trial makes the slope look flat. Scaling the whole trial is always safe.
  const double by_scaling = std::floor(size * budget / std::max(1.0, best.bytes));
  return std::min(by_slope, std::max(by_scaling, 2 * size));
}

int64_t divide_up(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

}  // namespace

Trial largest_fitting(int64_t least, int64_t most, double budget, const TrialPass& pass) {
  Trial before;
  Trial best{least, pass(least)};
  for (int64_t too_large = most + 1; best.bytes <= budget;) {
    const int64_t limit = too_large > most ? most : (best.size + too_large) / 2;
    const auto size =
        static_cast<int64_t>(std::min(next_size(before, best, budget), static_cast<double>(limit)));
    if (size <= best.size) break;
    if (const double bytes = pass(size); bytes > budget) {
      too_large = size;
    } else {
      before = std::exchange(best, {size, bytes});
    }
  }
  return best;
}

Trial best_split(int64_t least, int64_t batch, double budget, const TrialPass& pass) {
  const Trial largest = largest_fitting(least, batch, budget, pass);
  const int64_t size = std::max(least, divide_up(batch, divide_up(batch, largest.size)));
  if (size == largest.size) return largest;
  const Trial even{size, pass(size)};
  return even.bytes <= budget ? even : largest;
}

}  // namespace skerry
