#pragma once

#include <string>

#include "plan/run_spec.hpp"

namespace skerry {

/// The syncs that the stages have announced, and the share of simulated time that they leave for
/// computing, as lines for a summary. Failures are left out.
std::string describe_forecast(const RunSpec& spec);

}  // namespace skerry
