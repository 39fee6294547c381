#pragma once

#include <string>

#include "io/metrics.hpp"
#include "plan/memory.hpp"
#include "plan/plan.hpp"

namespace skerry {

/// What is about to run. `micro_batch` is its size and origin, in words.
std::string opening_summary(const Plan& plan, const World& world, const MemoryEstimate& memory,
                            const std::string& micro_batch);

/// The simulated time, and what it went to.
std::string simulated_summary(const Metrics& metrics);

/// What came of a finished run.
std::string closing_summary(const Metrics& metrics, const std::filesystem::path& out);

}  // namespace skerry
