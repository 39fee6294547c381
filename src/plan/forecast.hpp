#pragma once

#include <string>

#include "plan/run_spec.hpp"

namespace skerry {

/// The simulated time that a run will have, from the syncs that its stages have announced.
struct RunForecast {
  double seconds;
  double computing_s;                 ///< of the mean node
  std::vector<std::string> left_out;  ///< in words
};

RunForecast forecast_run(const RunSpec& spec);

/// The network, the announced syncs and the forecast, as lines for a summary.
std::string describe_forecast(const RunSpec& spec);

}  // namespace skerry
