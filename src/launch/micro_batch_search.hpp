#pragma once

#include <cstdint>
#include <functional>

namespace skerry {

/// A micro-batch size, and the memory that a pass over it took.
struct Trial {
  int64_t size = 0;
  double bytes = 0;
};

/// Makes one pass over that many examples. Returns its peak memory, or infinity if it ran out.
using TrialPass = std::function<double(int64_t size)>;

/// The largest size from `least` to `most` that was tried and fitted the budget. If even `least` does not
/// fit, this returns that trial.
Trial largest_fitting(int64_t least, int64_t most, double budget, const TrialPass& pass);

/// Like largest_fitting(), but then takes the smallest size that needs no more passes over the batch, so that
/// a batch of 16 with room for 15 is split into 8 and 8.
Trial best_split(int64_t least, int64_t batch, double budget, const TrialPass& pass);

}  // namespace skerry
