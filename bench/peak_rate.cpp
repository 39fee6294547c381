// Prints the most float32 operations that one core can make in a second, with the widest vectors that it has.

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak_rate.cpp"
// clang-format off
#include "../src/kernels/cpu/targets.hpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace peak::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Twelve sums that do not wait for each other keep every multiplier busy.
double rate_of_one_burst(volatile float* cell) {
  constexpr hn::ScalableTag<float> floats;
  constexpr int rounds = 1 << 23;
  const auto factor = hn::Set(floats, *cell);
  std::array<hn::Vec<decltype(floats)>, 12> sums{};
  for (auto& sum : sums) sum = hn::Set(floats, *cell);
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) *cell = hn::GetLane(sum) / 2;
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  return 2.0 * rounds * static_cast<double>(sums.size() * hn::Lanes(floats)) / seconds.count();
}

}  // namespace peak::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace peak {

HWY_EXPORT(rate_of_one_burst);

double best_rate() {
  volatile float cell = 0.5F;
  double best = 0;
  for (int burst = 0; burst < 40; ++burst)
    best = std::max(best, HWY_DYNAMIC_DISPATCH(rate_of_one_burst)(&cell));
  return best;
}

}  // namespace peak

int main() { std::cout << peak::best_rate() << "\n"; }
#endif
